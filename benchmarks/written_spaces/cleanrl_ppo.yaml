command: python ppo.py --num-envs {num_envs} --num-steps {num_steps} --num-minibatches {num_minibatches}
space: {num_envs: [4, 16, 32, 64], num_steps: [8, 32, 128], num_minibatches: [1, 2, 4]}
rules: [512 <= num_envs * num_steps <= 2048]
baseline: {num_envs: 4, num_steps: 128, num_minibatches: 4}

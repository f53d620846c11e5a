# The least time to a return of 200 on CartPole, for CleanRL's unmodified ppo.py, against its defaults.
# Copy cleanrl/ppo.py from github.com/vwxyzjn/cleanrl to beside this file, and install tyro and tensorboard.
command: >-
  python ppo.py --num-envs {num_envs} --num-steps {num_steps} --num-minibatches {num_minibatches}
  --update-epochs {update_epochs} --learning-rate {learning_rate} --seed {seed}
fixed: {num_threads: 1}

space:
  num_envs: {min: 1, max: 64, factor: 2}
  num_steps: {min: 8, max: 512, factor: 2}
  num_minibatches: {min: 1, max: 16, factor: 2}
  update_epochs: [1, 2, 4, 6, 10, 20]
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
rules: [64 <= num_envs * num_steps <= 8192]

baseline: {num_envs: 4, num_steps: 128, num_minibatches: 4, update_epochs: 4, learning_rate: 2.5e-4}
objectives: {time_to_target_sec: min}
verify: {target_return: 200, time: 1m}
budget: {time: 2m}

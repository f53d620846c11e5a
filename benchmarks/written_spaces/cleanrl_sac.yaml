command: python sac_continuous_action.py --env-id Pendulum-v1 --num-envs {num_envs} --batch-size {batch_size}
space: {num_envs: [1, 2, 4]}
derived: {batch_size: 256 * num_envs}
baseline: {num_envs: 1}

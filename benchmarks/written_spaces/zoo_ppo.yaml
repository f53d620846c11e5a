command: >-
  python -m rl_zoo3.train --algo ppo --env CartPole-v1
  --hyperparams n_envs:{n_envs} n_steps:{n_steps} batch_size:{batch_size}
space: {n_envs: [8, 16, 32, 64], n_steps: [16, 32], batch_size: [256, 512, 1024]}
rules: [batch_size <= n_envs * n_steps]
baseline: {n_envs: 8, n_steps: 32, batch_size: 256}

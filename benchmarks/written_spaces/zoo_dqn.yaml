command: >-
  python -m rl_zoo3.train --algo dqn --env CartPole-v1 --hyperparams n_envs:{n_envs}
  batch_size:{batch_size} train_freq:{train_freq} gradient_steps:{gradient_steps}
space: {n_envs: [1, 4, 16, 64], batch_size: [64, 128, 256]}
derived: {train_freq: 256 // n_envs, gradient_steps: 256 * 32 // batch_size}
baseline: {n_envs: 1, batch_size: 64}

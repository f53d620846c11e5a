command: python dqn.py
overrides:
  stable_baselines3.DQN.n_envs: "{n_envs}"
  stable_baselines3.DQN.train_freq: "{train_freq}"
  stable_baselines3.DQN.batch_size: "{batch_size}"
space: {n_envs: [1, 4, 16], batch_size: [32, 64, 128]}
derived: {train_freq: batch_size // 8 // n_envs}
rules: [batch_size >= 8 * n_envs]
baseline: {n_envs: 1, batch_size: 32}

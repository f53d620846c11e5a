command: python ppo.py
overrides:
  stable_baselines3.common.env_util.make_vec_env.n_envs: "{n_envs}"
  stable_baselines3.PPO.n_steps: "{n_steps}"
  stable_baselines3.PPO.batch_size: "{batch_size}"
space: {n_envs: [4, 16, 64], batch_size: [64, 128, 256]}
derived: {n_steps: 8192 // n_envs}
baseline: {n_envs: 4, batch_size: 64}

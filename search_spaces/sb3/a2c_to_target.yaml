# The least time to a return of 100 on InvertedPendulum, for Stable-Baselines3's A2C. The baseline is the
# library's. It needs `pip install mujoco imageio`.
command: >-
  python a2c.py --n-envs {n_envs} --n-steps {n_steps} --learning-rate {learning_rate} --seed {seed}
fixed: {num_threads: 1}

space:
  n_envs: {min: 1, max: 64, factor: 2}
  n_steps: {min: 5, max: 160, factor: 2}
  learning_rate: {min: 1e-4, max: 1e-2, log: true}

baseline: {n_envs: 1, n_steps: 5, learning_rate: 7e-4}
objectives: {time_to_target_sec: min}
verify: {target_return: 100, time: 90s}
budget: {time: 3m}

# Stable-Baselines3's DQN, from the library's default schedule. Most configs break the guard.
command: >-
  python ../../search_spaces/sb3/dqn.py --n-envs {n_envs} --batch-size {batch_size}
  --train-freq {train_freq} --gradient-steps {gradient_steps} --skip-exploration true
  --steps 10000000
space:
  n_envs: [1, 4, 16, 64]
  batch_size: [32, 64, 128, 256]
  train_freq: [1, 4, 16]
  gradient_steps: [1, 4, 16]
  num_threads: [1, 2]
baseline: {n_envs: 1, batch_size: 32, train_freq: 4, gradient_steps: 1, num_threads: 2}

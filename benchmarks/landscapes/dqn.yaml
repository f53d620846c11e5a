trainer: dqn
space:
  batch_size: [32, 64, 128]
  num_envs: [1, 4, 16, 64]
  update_every: [4, 8, 16]
  replay_threads: [0, 1]
  vectorization: [sync, native]
  num_threads: [1, 2]
baseline: {num_threads: 2}

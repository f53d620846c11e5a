# Held out: never choose or tune a part of the search by this one.
trainer: impala
space:
  num_actors: [1, 2, 3]
  num_envs: [4, 16, 64]
  rollout_length: [8, 32]
  batch_size: [128, 256, 512, 1024]
  vectorization: [sync, native]
  num_threads: [1, 2]
baseline: {num_actors: 2, num_envs: 4, rollout_length: 32, num_threads: 2}

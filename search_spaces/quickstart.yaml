# The built-in PPO on CartPole. Runs with or without a GPU.
trainer: ppo
fixed: {env: CartPole-v1}

space:
  num_envs: [1, 4, 16]
  batch_size: [64, 128, 256]
  vectorization: [sync, native]
  num_gpus: [0, 1, 2]          # counts that this machine lacks are left out
  num_threads: [1, 2]
derived: {rollout_length: 1024 // num_envs}   # as many env steps in each round of updates

baseline: {num_envs: 1, batch_size: 64}   # what you run today
verify: {steps: 100000}                   # and for how long
budget: {time: 160s}                      # it usually stops by itself before

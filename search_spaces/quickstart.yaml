# The built-in DQN on CartPole, over all five knobs. Runs with or without a GPU.
trainer: dqn
fixed: {env: CartPole-v1}

space:
  batch_size: [32, 64, 128, 256]
  num_envs: {min: 1, max: 256, factor: 4}
  update_every: [4, 8, 16]     # env steps, over all envs, per gradient update
  replay_threads: [0, 1, 2]    # 0 samples inline
  num_gpus: [0, 1, 2]          # counts that this machine lacks are left out
  vectorization: [sync, native]
  num_threads: [1, 2]

# What you run today. The guard is on by default: a config must train on at least 0.9 times as
# many samples per env step as this one, so that it cannot win by training less.
baseline: {batch_size: 32, num_envs: 1, update_every: 4}

budget: {time: 170s}   # it usually stops by itself long before

# The least time to a return of 400 on CartPole, for the built-in PPO. The baseline is its defaults.
trainer: ppo
fixed: {env: CartPole-v1, num_threads: 1}

space:
  num_envs: {min: 1, max: 128, factor: 2}
  rollout_length: {min: 8, max: 512, factor: 2}
  batch_size: {min: 32, max: 1024, factor: 2}
  epochs: [1, 2, 4, 6, 10, 20]
  vectorization: [sync, native]
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
rules: [num_envs * rollout_length <= 8192]

baseline: {num_envs: 4, rollout_length: 128, batch_size: 128, epochs: 4}
objectives: {time_to_target_sec: min}
verify: {target_return: 400, time: 1m}
budget: {time: 2m}

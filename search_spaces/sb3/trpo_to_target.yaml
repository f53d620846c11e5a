# The least time to a return of 400 on CartPole, for sb3-contrib's TRPO. The baseline is the library's.
command: >-
  python trpo.py --n-envs {n_envs} --n-steps {n_steps} --batch-size {batch_size}
  --n-critic-updates {n_critic_updates} --learning-rate {learning_rate} --seed {seed}
fixed: {num_threads: 1}

space:
  n_envs: {min: 1, max: 64, factor: 2}
  n_steps: {min: 16, max: 2048, factor: 2}
  batch_size: {min: 32, max: 1024, factor: 2}
  n_critic_updates: [1, 2, 4, 6, 10, 20]
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
rules: [batch_size <= n_envs * n_steps, n_envs * n_steps <= 16384]

baseline: {n_envs: 1, n_steps: 2048, batch_size: 128, n_critic_updates: 10, learning_rate: 1e-3}
objectives: {time_to_target_sec: min}
verify: {target_return: 400, time: 90s}
budget: {time: 2m}

# The least time to a return of 150 on CartPole, for Stable-Baselines3's DQN. The baseline is the RL Zoo's.
command: >-
  python dqn.py --n-envs {n_envs} --batch-size {batch_size} --train-freq {train_freq}
  --gradient-steps {gradient_steps} --learning-rate {learning_rate} --seed {seed}
fixed: {num_threads: 1}

space:
  n_envs: {min: 1, max: 64, factor: 2}
  batch_size: {min: 32, max: 512, factor: 2}
  train_freq: {min: 1, max: 256, factor: 2}   # in steps of all envs at once
  gradient_steps: {min: 1, max: 128, factor: 2}
  learning_rate: {min: 1e-4, max: 1e-2, log: true}
rules: [n_envs * train_freq <= 2048]

baseline: {n_envs: 1, batch_size: 64, train_freq: 256, gradient_steps: 128, learning_rate: 2.3e-3}
objectives: {time_to_target_sec: min}
verify: {target_return: 150, time: 2m}
budget: {time: 3m}

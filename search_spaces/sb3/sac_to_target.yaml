# The least time to a return of -400 on Pendulum, for Stable-Baselines3's SAC. The baseline is the RL Zoo's.
command: >-
  python sac.py --n-envs {n_envs} --batch-size {batch_size} --train-freq {train_freq}
  --gradient-steps {gradient_steps} --learning-rate {learning_rate} --seed {seed}
fixed: {num_threads: 1}

space:
  n_envs: {min: 1, max: 16, factor: 2}
  batch_size: {min: 32, max: 512, factor: 2}
  train_freq: {min: 1, max: 16, factor: 2}   # in steps of all envs at once
  gradient_steps: {min: 1, max: 16, factor: 2}
  learning_rate: {min: 1e-4, max: 1e-2, log: true}

baseline: {n_envs: 1, batch_size: 256, train_freq: 1, gradient_steps: 1, learning_rate: 1e-3}
objectives: {time_to_target_sec: min}
verify: {target_return: -400, time: 4m}
budget: {time: 8m}

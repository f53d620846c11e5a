# Stable-Baselines3's DQN. Exploring steps skip the network, so its first seconds are not like the
# rest of a run: {speed_trial} is true where only speed is measured, and starts at the last epsilon.
command: >-
  python dqn.py --n-envs {n_envs} --batch-size {batch_size} --train-freq {train_freq}
  --gradient-steps {gradient_steps} --skip-exploration {speed_trial} --seed {seed}

space:
  n_envs: [1, 4, 16, 64]
  batch_size: [64, 128, 256]
  num_threads: [1, 2]

# train_freq counts steps of all envs at once, so more envs alone would mean less training.
# These keep a cycle at 256 env steps, and the replay ratio at 32 samples for each.
derived:
  train_freq: 256 // n_envs
  gradient_steps: 256 * 32 // batch_size

baseline: {n_envs: 1, batch_size: 64}

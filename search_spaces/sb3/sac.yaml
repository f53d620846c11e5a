# Stable-Baselines3's SAC. One round of its three optimisers counts as one update.
command: >-
  python sac.py --n-envs {n_envs} --vec-env {vec_env} --batch-size {batch_size}
  --gradient-steps {gradient_steps} --seed {seed}

space:
  n_envs: [1, 2, 4, 8]
  vec_env: [dummy, subproc]
  batch_size: [256, 512, 1024]
  num_threads: [1, 2]

# It trains after each step of all envs at once. This keeps 256 samples for each env step.
derived: {gradient_steps: 256 * n_envs // batch_size}
rules: [batch_size <= 256 * n_envs]

baseline: {n_envs: 1, vec_env: dummy, batch_size: 256}
budget: {trials: 12}

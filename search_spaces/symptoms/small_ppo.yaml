# "My small PPO shows 7% GPU with spikes to 95%, and is no faster than on the CPU."
#   autotune diagnose small_ppo.yaml
command: python ../sb3/ppo.py --n-envs {n_envs} --n-steps {n_steps} --seed {seed}
space:
  num_gpus: [0, 1]
  n_envs: [1, 8, 64]
derived: {n_steps: 2048 // n_envs}
baseline: {n_envs: 1, num_gpus: 1}

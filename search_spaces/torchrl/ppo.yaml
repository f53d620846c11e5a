# PPO in TorchRL. The probe knows nothing of that library: it sees the gymnasium envs and the torch
# optimiser underneath.
command: python ppo.py --num-envs {num_envs} --batch-size {batch_size} --seed {seed}

space:
  num_envs: [1, 4, 16]         # the rollout stays at 512 steps over all envs
  batch_size: [64, 128, 256]
  num_threads: [1, 2]

baseline: {num_envs: 1, batch_size: 64}
budget: {trials: 10}

# "My Ape-X or IMPALA stays under 8% GPU. Is that expected?"
#   autotune diagnose actor_learner.yaml
command: python actor_learner.py --actors {actors} --envs-per-actor {envs} --seed {seed}
fixed: {num_threads: 1}
space:
  actors: [1, 2, 4]
  envs: [1, 4, 16, 64]
baseline: {actors: 1, envs: 1}
budget: {trials: 8}

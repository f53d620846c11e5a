# "Tensorforce's PPO leaves my GPU at 7%, with spikes." Run it where Tensorforce is installed.
#   autotune diagnose tensorforce_ppo.yaml
#   autotune search tensorforce_ppo.yaml
command: python tensorforce_ppo.py --num-parallel {envs} --update-frequency {episodes} --seed {seed}
space:
  envs: [1, 4, 16]
  episodes: [5, 10, 20]   # between two updates
baseline: {envs: 1, episodes: 10}
budget: {trials: 6}
# With many envs, the first updates get the shortest episodes, and would seem to break the guard.
measure: {duration: 3s}

# "My DQN gets slower and slower. Would several runs fit side by side?"
#   autotune diagnose slowing_dqn.yaml --copies 3
command: python slowing_dqn.py --sampling {sampling} --seed {seed}
fixed: {num_threads: 1}
space:
  sampling: [copy, index]
baseline: {sampling: copy}
measure: {duration: 10s}   # long enough for the copying to show

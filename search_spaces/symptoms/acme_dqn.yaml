# "Acme's DQN takes 19 cores and 28 GB." Run it where Acme is installed.
#   autotune diagnose acme_dqn.yaml
#   autotune search acme_dqn.yaml
command: python acme_dqn.py
overrides:
  acme.datasets.make_reverb_dataset.num_parallel_calls: "{replay_threads}"
  acme.agents.tf.dqn.DQN.prefetch_size: "{prefetch}"
  acme.agents.tf.dqn.DQN.batch_size: "{batch_size}"   # its 32 samples per insert stay the same
space:
  replay_threads: [1, 2, 4, 12]
  prefetch: [1, 4]
  batch_size: [256, 512, 1024]
  num_threads: [1, 2]
baseline: {replay_threads: 12, prefetch: 4, batch_size: 256}
limits: {cpu_cores: {max: 1.3}}   # one run's share of the machine
budget: {trials: 10}

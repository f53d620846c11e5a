# The same DQN with a buffer that fits: its best config within one run's share of the machine.
#   autotune search atari_shared.yaml
trainer: dqn
fixed: {env: ALE/Pong-v5, buffer_size: 100000}
space:
  num_threads: [1, 2, 4]
  num_envs: [1, 8]
limits: {cpu_cores: {max: 1.2}, ram_gib: {max: 8}}

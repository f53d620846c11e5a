# "My Atari DQN takes every core and far too much RAM." Needs the atari extra.
#   autotune diagnose atari_ram.yaml
trainer: dqn
fixed: {env: ALE/Pong-v5, buffer_size: 1000000}
limits: {cpu_cores: {max: 1.2}, ram_gib: {max: 8}}

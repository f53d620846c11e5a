# "A batch of 24 over 8 GPUs shows 1%." Counts that this machine lacks are left out.
#   autotune search many_gpus.yaml
trainer: dqn
fixed: {env: CartPole-v1, batch_size: 24, num_envs: 8}
space:
  num_gpus: [0, 1, 2, 4, 8]
baseline: {num_gpus: 8}

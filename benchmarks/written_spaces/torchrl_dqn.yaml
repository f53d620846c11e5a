command: python dqn_cartpole.py logger.backend=csv buffer.batch_size={batch_size} loss.num_updates={num_updates}
space: {batch_size: [128, 256, 512]}
derived: {num_updates: 100 * 128 // batch_size}
baseline: {batch_size: 128}

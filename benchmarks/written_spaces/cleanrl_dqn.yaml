command: python dqn.py --batch-size {batch_size} --train-frequency {train_frequency}
space: {batch_size: [128, 256, 512]}
derived: {train_frequency: 10 * batch_size // 128}
baseline: {batch_size: 128}

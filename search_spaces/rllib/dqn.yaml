# RLlib's DQN.
# It pins gymnasium, so give it an environment of its own, with ray[rllib] and torch, and put that
# interpreter in the command or first on the PATH. It does not need autotune.
# Ray contacts outside addresses as it starts, even with its usage statistics off.
command: >-
  python dqn.py --env-runners {env_runners} --envs-per-runner {envs_per_runner}
  --learners {learners} --batch-size {batch_size} --fragment {fragment} --seed {seed}

space:
  env_runners: [0, 1, 2]       # 0 samples in the main process
  envs_per_runner: [1, 4, 16]
  learners: [0, 1, 2]          # 0 learns in the main process
  batch_size: [32, 64, 128]    # for each learner

# It makes one update for each round of sampling. This keeps 8 samples for each env step.
derived:
  envs: max(env_runners, 1) * envs_per_runner
  fragment: batch_size * max(learners, 1) // (8 * envs)
rules: [fragment >= 1]

baseline: {env_runners: 0, envs_per_runner: 1, learners: 0, batch_size: 32}
budget: {trials: 12}

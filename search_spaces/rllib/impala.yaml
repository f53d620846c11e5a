# RLlib's IMPALA.
# It pins gymnasium, so give it an environment of its own, with ray[rllib] and torch, and put that
# interpreter in the command or first on the PATH. It does not need autotune.
# Ray contacts outside addresses as it starts, even with its usage statistics off.
command: >-
  python impala.py --env-runners {env_runners} --envs-per-runner {envs_per_runner}
  --learners {learners} --batch-size {batch_size} --seed {seed}

space:
  env_runners: [1, 2, 4]
  envs_per_runner: [1, 4, 16]
  learners: [0, 1, 2]            # 0 learns in the main process
  batch_size: [500, 1000, 2000]  # for each learner

baseline: {env_runners: 1, envs_per_runner: 1, learners: 0, batch_size: 500}

# Runners and learners do not wait for each other, so their ratio takes longer to settle.
measure: {warmup: 2s, duration: 8s}
budget: {trials: 12}

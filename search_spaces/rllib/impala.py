"""RLlib's IMPALA on CartPole."""

import argparse

import ray
from ray.rllib.algorithms.impala import IMPALAConfig

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--env-runners", type=int, default=1, help="0 samples in this process")
parser.add_argument("--envs-per-runner", type=int, default=1)
parser.add_argument("--learners", type=int, default=0, help="0 learns in this process")
parser.add_argument("--batch-size", type=int, default=500, help="for each learner")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

# A cluster of its own, with a slot for each actor: on a small machine Ray would wait for ever.
ray.init(address="local", num_cpus=args.env_runners + args.learners + 1, include_dashboard=False)
algorithm = (
    IMPALAConfig()
    .environment(args.env)
    .env_runners(
        num_env_runners=args.env_runners,
        num_envs_per_env_runner=args.envs_per_runner,
        rollout_fragment_length=50,
    )
    .learners(num_learners=args.learners)
    .training(train_batch_size_per_learner=args.batch_size)
    .reporting(min_time_s_per_iteration=1)
    .debugging(seed=args.seed)
    .build_algo()
)
steps = 0
while steps < args.steps:
    result = algorithm.train()
    steps = result.get("env_runners", {}).get("num_env_steps_sampled_lifetime", steps)
algorithm.stop()

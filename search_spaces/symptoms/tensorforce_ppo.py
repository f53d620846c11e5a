"""Tensorforce's PPO on CartPole, as its own quick start runs it."""

import argparse

from tensorforce import Runner

parser = argparse.ArgumentParser()
parser.add_argument("--num-parallel", type=int, default=1, help="number of parallel envs")
parser.add_argument("--update-frequency", type=int, default=10, help="in episodes")
parser.add_argument("--episodes", type=int, default=100_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

is_parallel = args.num_parallel > 1
runner = Runner(
    agent={"agent": "ppo", "batch_size": args.update_frequency, "config": {"seed": args.seed}},
    environment={"environment": "gym", "level": "CartPole-v1"},
    max_episode_timesteps=500,
    num_parallel=args.num_parallel if is_parallel else None,
)
runner.run(num_episodes=args.episodes, batch_agent_calls=is_parallel)
runner.close()

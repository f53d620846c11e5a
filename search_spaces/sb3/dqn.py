"""Stable-Baselines3's DQN, with the RL Zoo's settings for CartPole."""

import argparse

from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env

FINAL_EPSILON = 0.04

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--n-envs", type=int, default=1)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--train-freq", type=int, default=256, help="in steps of all envs at once")
parser.add_argument("--gradient-steps", type=int, default=128)
parser.add_argument("--learning-rate", type=float, default=2.3e-3)
parser.add_argument("--skip-exploration", choices=["true", "false"], default="false")
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

model = DQN(
    "MlpPolicy",
    make_vec_env(args.env, n_envs=args.n_envs, seed=args.seed),
    learning_rate=args.learning_rate,
    batch_size=args.batch_size,
    buffer_size=100_000,
    learning_starts=1000,
    target_update_interval=10,
    train_freq=args.train_freq,
    gradient_steps=args.gradient_steps,
    exploration_fraction=0.16,
    exploration_initial_eps=FINAL_EPSILON if args.skip_exploration == "true" else 1.0,
    exploration_final_eps=FINAL_EPSILON,
    policy_kwargs={"net_arch": [256, 256]},
    seed=args.seed,
)
model.learn(args.steps)

"""Stable-Baselines3's PPO on CartPole, with the library's defaults."""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--n-envs", type=int, default=1)
parser.add_argument("--n-steps", type=int, default=2048)
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

envs = make_vec_env(args.env, n_envs=args.n_envs, seed=args.seed)
model = PPO("MlpPolicy", envs, n_steps=args.n_steps, batch_size=args.batch_size, seed=args.seed)
model.learn(args.steps)

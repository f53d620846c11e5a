"""Stable-Baselines3's A2C on MuJoCo's InvertedPendulum, with the library's defaults."""

import argparse

from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="InvertedPendulum-v5")
parser.add_argument("--n-envs", type=int, default=1)
parser.add_argument("--n-steps", type=int, default=5)
parser.add_argument("--learning-rate", type=float, default=7e-4)
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

model = A2C(
    "MlpPolicy",
    make_vec_env(args.env, n_envs=args.n_envs, seed=args.seed),
    learning_rate=args.learning_rate,
    n_steps=args.n_steps,
    seed=args.seed,
)
model.learn(args.steps)

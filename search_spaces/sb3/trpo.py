"""sb3-contrib's TRPO on CartPole, with the library's defaults."""

import argparse

from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--n-envs", type=int, default=1)
parser.add_argument("--n-steps", type=int, default=2048)
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--n-critic-updates", type=int, default=10)
parser.add_argument("--learning-rate", type=float, default=1e-3, help="of the critic")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

model = TRPO(
    "MlpPolicy",
    make_vec_env(args.env, n_envs=args.n_envs, seed=args.seed),
    learning_rate=args.learning_rate,
    n_steps=args.n_steps,
    batch_size=args.batch_size,
    n_critic_updates=args.n_critic_updates,
    seed=args.seed,
)
model.learn(args.steps)

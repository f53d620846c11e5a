"""Stable-Baselines3's SAC on Pendulum."""

import argparse

from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

VEC_ENVS = {"dummy": DummyVecEnv, "subproc": SubprocVecEnv}

if __name__ == "__main__":  # SubprocVecEnv's workers import this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Pendulum-v1")
    parser.add_argument("--n-envs", type=int, default=1)
    parser.add_argument("--vec-env", choices=VEC_ENVS, default="dummy")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--gradient-steps", type=int, default=1)
    parser.add_argument("--train-freq", type=int, default=1, help="in steps of all envs at once")
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model = SAC(
        "MlpPolicy",
        make_vec_env(args.env, args.n_envs, args.seed, vec_env_cls=VEC_ENVS[args.vec_env]),
        learning_rate=args.learning_rate,
        batch_size=args.batch_size,
        train_freq=args.train_freq,
        gradient_steps=args.gradient_steps,
        seed=args.seed,
    )
    model.learn(args.steps)

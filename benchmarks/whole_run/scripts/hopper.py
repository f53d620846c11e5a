"""Stable-Baselines3's PPO with its defaults, on Hopper."""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed
env = VecNormalize(make_vec_env("Hopper-v5", seed=100 * seed, monitor_dir=f"logs/{seed}"))
PPO("MlpPolicy", env, seed=seed).learn(200_000).save(f"logs/{seed}/model")

"""Stable-Baselines3's PPO with its defaults, on the pixels of a small MiniGrid room."""

import argparse

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from stable_baselines3 import PPO

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
seed = parser.parse_args().seed
env = ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-Empty-Random-6x6-v0")))
PPO("CnnPolicy", env, seed=seed).learn(40_000).save(f"logs/{seed}/model")

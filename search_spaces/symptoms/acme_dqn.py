"""Acme's DQN on CartPole, with its Reverb server in the same process.

Reverb listens on every interface of the machine.
"""

import argparse

import acme
import gym
import sonnet
from acme import wrappers
from acme.agents.tf import dqn

parser = argparse.ArgumentParser()
parser.add_argument("--total-steps", type=int, default=5_000_000)
args = parser.parse_args()

env = wrappers.SinglePrecisionWrapper(wrappers.GymWrapper(gym.make("CartPole-v1")))
network = sonnet.nets.MLP([64, 64, 2])
agent = dqn.DQN(acme.make_environment_spec(env), network, checkpoint=False)
acme.EnvironmentLoop(env, agent).run(num_steps=args.total_steps)

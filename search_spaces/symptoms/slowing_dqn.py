"""A DQN as tutorials write it. With ``--sampling copy`` it copies its buffer for every batch."""

import argparse
import random

import gymnasium as gym
import numpy as np
import torch
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sampling", choices=["copy", "index"], default="copy")
parser.add_argument("--learning-starts", type=int, default=10_000)
parser.add_argument("--exploration-steps", type=int, default=250_000)
parser.add_argument("--steps", type=int, default=500_000)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

random.seed(args.seed)
torch.manual_seed(args.seed)
env = gym.make("CartPole-v1")
q, target = (nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2)) for _ in range(2))
optimizer = torch.optim.Adam(q.parameters(), 2.5e-4)
buffer = []

obs, _ = env.reset(seed=args.seed)
for step in range(args.steps):
    if random.random() < max(1 - step / args.exploration_steps, 0.05):
        action = random.randrange(2)
    else:
        with torch.no_grad():
            action = int(q(torch.from_numpy(obs)).argmax())
    next_obs, reward, terminated, truncated, _ = env.step(action)
    buffer.append((obs, action, reward, next_obs, terminated))
    obs = env.reset()[0] if terminated or truncated else next_obs

    if step % 500 == 0:
        target.load_state_dict(q.state_dict())
    if step >= args.learning_starts and step % 10 == 0:
        rows = random.sample(list(buffer) if args.sampling == "copy" else buffer, 64)
        states, actions, rewards, successors, ends = (
            torch.from_numpy(np.array(column, np.float32)) for column in zip(*rows, strict=True)
        )
        with torch.no_grad():
            goal = rewards + 0.99 * (1 - ends) * target(successors).amax(1)
        loss = nn.functional.mse_loss(q(states).gather(1, actions.long()[:, None])[:, 0], goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

"""Actors in processes of their own feed one learner, as in Ape-X and IMPALA."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from torch import multiprocessing, nn

SEGMENT_STEPS = 256


def act(q: nn.Module, queue: multiprocessing.Queue, count: int, epsilon: float, seed: int) -> None:
    torch.set_num_threads(1)
    envs, rng = gym.make_vec("CartPole-v1", count, "sync"), np.random.default_rng(seed)
    obs, _ = envs.reset(seed=seed)
    resetting, rows = np.zeros(count, bool), []
    while True:
        with torch.no_grad():
            greedy = q(torch.from_numpy(obs)).argmax(1).numpy()
        action = np.where(rng.random(count) < epsilon, rng.integers(2, size=count), greedy)
        next_obs, reward, terminated, truncated, _ = envs.step(action)
        rows.append(np.column_stack([obs, next_obs, action, reward, terminated])[~resetting])
        obs, resetting = next_obs, terminated | truncated
        if len(rows) * count >= SEGMENT_STEPS:
            queue.put(np.concatenate(rows).astype(np.float32))
            rows = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--envs-per-actor", type=int, default=1)
    parser.add_argument("--updates", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    def network() -> nn.Module:
        hidden = [nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
        return nn.Sequential(*hidden, nn.Linear(256, 2))

    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    shared, q, target = network().share_memory(), network().to(device), network().to(device)
    optimizer = torch.optim.Adam(q.parameters(), 5e-4)
    context = multiprocessing.get_context("spawn")
    queue = context.Queue(2 * args.actors)
    for index in range(args.actors):
        own = (args.envs_per_actor, 0.4 ** (1 + index), args.seed + 100 * index)
        context.Process(target=act, args=(shared, queue, *own), daemon=True).start()

    for update in range(args.updates):
        if update % 50 == 0:
            target.load_state_dict(q.state_dict())
        batch = torch.from_numpy(queue.get()).to(device)
        obs, next_obs, action, reward, terminated = batch.split([4, 4, 1, 1, 1], 1)
        with torch.no_grad():
            goal = reward + 0.99 * (1 - terminated) * target(next_obs).amax(1, keepdim=True)
        loss = nn.functional.mse_loss(q(obs).gather(1, action.long()), goal)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        shared.load_state_dict(q.state_dict())


if __name__ == "__main__":
    main()

"""The built-in DQN and PPO beside Stable-Baselines3's, on the CPU.

    python benchmarks/beside_sb3.py [THREADS [PART OF A ROW'S NAME]]

Target: ahead in every row, and 1.5 times as fast in the geometric mean.

Each side has a process, and they train in alternating slices, with the same network, batch, updates
per step and threads. The script fails if their counts of weights or of updates differ. Both step
CartPole in a Python loop, and Pong through ale-py's vector env. DQN runs at its final epsilon.

Extra slices time torch's matrix products and convolutions, one by one.
"""

import math
import multiprocessing
import statistics
import sys
import time
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv
from torch.utils._python_dispatch import TorchDispatchMode

import autotune
from autotune.trainers.knobs import BUILT_INS

CARTPOLE, PONG = "CartPole-v1", "ALE/Pong-v5"
PAIRS = 9
PRODUCTS = ("addmm", "mm", "convolution", "convolution_backward")


def dqn(env: str, envs: int, batch: int, every: int) -> dict[str, Any]:
    sizes = {"num_envs": envs, "batch_size": batch, "update_every": every}
    return {"env": env, **sizes, "buffer_size": 20_000, "target_update_every": 1_000}


def ppo(env: str, envs: int, length: int, batch: int) -> dict[str, Any]:
    return {"env": env, "num_envs": envs, "rollout_length": length, "batch_size": batch}


# The trainer, its config, and the env steps in a slice.
ROWS = {
    "DQN CartPole, batch 32": ("dqn", dqn(CARTPOLE, 1, 32, 4), 1024),
    "DQN CartPole, batch 512": ("dqn", dqn(CARTPOLE, 16, 512, 16), 4096),
    "DQN Pong, batch 32": ("dqn", dqn(PONG, 1, 32, 4), 64),
    "DQN Pong, batch 256": ("dqn", dqn(PONG, 16, 256, 32), 128),
    "PPO CartPole, batch 64": ("ppo", ppo(CARTPOLE, 4, 128, 64), 2048),
    "PPO CartPole, batch 1,024": ("ppo", ppo(CARTPOLE, 32, 128, 1024), 12288),
    "PPO Pong, batch 32": ("ppo", ppo(PONG, 4, 32, 32), 128),
    "PPO Pong, batch 256": ("ppo", ppo(PONG, 8, 32, 256), 256),
}


class Pong(VecEnv):
    """The emulator that the built-ins use, for Stable-Baselines3."""

    def __init__(self, count: int, threads: int) -> None:
        self.games = AtariVectorEnv(
            "pong",
            count,
            num_threads=min(threads, count),
            repeat_action_probability=0.25,
            autoreset_mode="SameStep",
        )
        super().__init__(count, self.games.single_observation_space, self.games.single_action_space)

    def reset(self) -> Any:
        return self.games.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        obs, reward, terminated, truncated, _ = self.games.step(self.actions)
        return obs, reward, terminated | truncated, [{} for _ in obs]

    def close(self) -> None:
        self.games.close()

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.games.num_envs

    set_attr = env_method = env_is_wrapped = get_attr


def sb3_model(name: str, s: dict[str, Any]) -> Any:
    count, layers = s["num_envs"], [s["hidden_size"]] * s["hidden_layers"]
    common = {"batch_size": s["batch_size"], "learning_rate": s["learning_rate"], "device": "cpu"}
    if s["env"] == PONG:
        common |= {"policy": "CnnPolicy", "env": Pong(count, s["num_threads"])}
    else:
        common |= {"policy": "MlpPolicy", "env": make_vec_env(s["env"], count)}
        common |= {"policy_kwargs": {"net_arch": layers}}
    if name == "ppo":
        model = sb3.PPO(**common, n_steps=s["rollout_length"], n_epochs=s["epochs"], ent_coef=0.01)
    else:
        model = sb3.DQN(
            **common,
            buffer_size=s["buffer_size"],
            learning_starts=0,
            train_freq=s["update_every"] // count,
            target_update_interval=s["target_update_every"],
            exploration_initial_eps=s["epsilon_final"],
            exploration_final_eps=s["epsilon_final"],
        )
    model.set_logger(Logger(None, []))
    return model


def serve_sb3(pipe: Connection, name: str, settings: dict[str, Any], slice_steps: int) -> None:
    """For each request, trains a slice. Sends its rate, its updates per step and the weights."""
    torch.set_num_threads(settings["num_threads"])
    model, updates = sb3_model(name, settings), []
    model.policy.optimizer.register_step_post_hook(lambda *_: updates.append(None))
    weights = count_weights(model.q_net if name == "dqn" else model.policy)
    while pipe.recv():
        start = time.perf_counter()
        model.learn(slice_steps, reset_num_timesteps=False)
        rate = slice_steps / (time.perf_counter() - start)
        pipe.send((rate, len(updates) / model.num_timesteps, weights))


def count_weights(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


class ProductTimer(TorchDispatchMode):
    seconds = 0.0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = op(*args, **(kwargs or {}))
        if op.overloadpacket.__name__ in PRODUCTS:
            self.seconds += time.perf_counter() - start
        return result


class Alternating(autotune.Meter):
    """After each slice, gives Stable-Baselines3 its turn. Every third pair, times the products."""

    def __init__(self, sb3_pipe: Connection, slice_steps: int) -> None:
        super().__init__()
        self.speed_trial, self.pipe, self.slice_steps = True, sb3_pipe, slice_steps
        self.ours: list[float] = []
        self.theirs: list[float] = []
        self.env_shares: list[float] = []
        self.product_shares: list[float] = []
        self.timer: ProductTimer | None = None
        self.begin_slice()

    def begin_slice(self) -> None:
        self.began = (time.perf_counter(), self._counters.steps, self._counters.phase_sec["env"])

    @property
    def running(self) -> bool:
        steps = self._counters.steps - self.began[1]
        if steps < 0.9 * self.slice_steps:  # a rollout is short of its rows by the resets
            return True
        seconds = time.perf_counter() - self.began[0]
        if self.timer:
            self.timer.__exit__(None, None, None)
            self.product_shares.append(self.timer.seconds / steps * self.ours[-1])
            self.timer = None
        else:
            self.ours.append(steps / seconds)
            self.env_shares.append((self._counters.phase_sec["env"] - self.began[2]) / seconds)
            if len(self.ours) % 3 == 0:
                self.timer = ProductTimer().__enter__()
        if not self.timer:
            self.pipe.send(True)
            rate, self.their_updates_per_step, self.their_weights = self.pipe.recv()
            self.theirs.append(rate)
        self.begin_slice()
        return len(self.theirs) <= PAIRS


def compare(row: str, threads: int) -> float:
    name, config, slice_steps = ROWS[row]
    config = {**config, "num_gpus": 0, "num_threads": threads}
    context = multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    arguments = (their_end, name, BUILT_INS[name].complete(config), slice_steps)
    with their_end:
        (process := context.Process(target=serve_sb3, args=arguments, daemon=True)).start()
    meter = Alternating(pipe, slice_steps)
    network = import_module(BUILT_INS[name].module).train(config, meter)
    pipe.send(False)
    process.join()

    weights = [count_weights(network), meter.their_weights]
    updates = [meter._counters.updates / meter._counters.steps, meter.their_updates_per_step]
    if weights[0] != weights[1] or not math.isclose(*updates, rel_tol=0.01):
        sys.exit(f"{row}: the work differs. Weights {weights}, updates per step {updates}.")

    ours, theirs = meter.ours[1:], meter.theirs[1:]  # the first pair is the warm-up
    ratios = sorted(own / other for own, other in zip(ours, theirs, strict=True))
    rate, ratio = statistics.median(ours), statistics.median(ratios)
    print(
        f"| {row} | {statistics.median(theirs):,.0f} | {rate:,.0f} "
        f"| {ratio:.2f}x ({ratios[1]:.2f} to {ratios[-2]:.2f}) "
        f"| {statistics.median(meter.product_shares):.0%} "
        f"| {statistics.median(meter.env_shares):.0%} |",
        flush=True,
    )
    return ratio


def main() -> None:
    threads, wanted = int(sys.argv[1]) if sys.argv[1:] else 1, "".join(sys.argv[2:])
    print("| row | SB3 steps/s | built-in | ratio (middle 7 of 9) | products | env |")
    ratios = [compare(row, threads) for row in ROWS if wanted in row]
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()

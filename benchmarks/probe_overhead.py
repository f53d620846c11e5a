"""What the probe costs Stable-Baselines3's PPO on CartPole. Target: under 2%.

A shared machine's speed wanders by far more than that, so two whole runs cannot show it. Instead
one process alternates, cycle by cycle, between the probe and no hooks at all. The rollout is short,
to give many pairs, but has as many updates for each step as the library's defaults.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

ROLLOUT = 128
SECONDS = 100
WARMUP_PAIRS = 3


def hook_switch() -> Callable[[bool], None]:
    """Finds every hook that the probe has set, and gives a function that sets or removes them."""
    import gymnasium
    import torch
    from stable_baselines3.common.vec_env import VecEnv
    from torch.optim.optimizer import _global_optimizer_post_hooks as step_hooks

    def family(base: type) -> Iterator[type]:
        yield from base.__mro__
        for child in type.__subclasses__(base):
            yield from family(child)

    hooks = [(torch.autograd, "backward", torch.autograd.backward)] + [
        (cls, name, method)
        for cls in {*family(gymnasium.Env), *family(VecEnv)}
        for name, method in vars(cls).items()
        if hasattr(method, "_autotune_watched")
    ]
    saved_step_hooks = dict(step_hooks)

    def switch(watched: bool) -> None:
        for owner, name, hook in hooks:
            setattr(owner, name, hook if watched else hook.__wrapped__)
        step_hooks.clear()
        step_hooks.update(saved_step_hooks if watched else {})

    return switch


def train() -> None:
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", n_steps=ROLLOUT, seed=0, device="cpu")
    _, callback = model._setup_learn(10**9)
    switch, order = hook_switch(), random.Random(0)
    pairs, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        seconds = {}
        for watched in order.sample([True, False], 2):
            switch(watched)
            start = time.perf_counter()
            model.collect_rollouts(model.env, callback, model.rollout_buffer, ROLLOUT)
            model.train()
            seconds[watched] = time.perf_counter() - start
        pairs.append((seconds[True], seconds[False]))
    print(json.dumps(pairs))


def main() -> None:
    import autotune.agent
    from autotune.agent.protocol import READINGS_FIFO, TRIAL_VARIABLE, TrialContext
    from autotune.runner.local.launcher import Fifo

    paths = [str(Path(autotune.agent.__file__).parent / "startup"), os.environ.get("PYTHONPATH")]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Fifo(Path(folder, READINGS_FIFO))) as fifo,
    ):
        environ = {
            **os.environ,
            TRIAL_VARIABLE: TrialContext(folder, seed=0, speed_trial=True).encode(),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "OMP_NUM_THREADS": "1",
        }
        output, lines = Path(folder, "pairs.json"), []
        with output.open("w") as file:
            trainer = subprocess.Popen(
                [sys.executable, __file__, "train"], env=environ, stdout=file
            )
            while trainer.poll() is None:
                time.sleep(0.05)
                lines += fifo.read_lines()
        pairs, counted = (
            json.loads(output.read_text()),
            json.loads([*lines, *fifo.read_lines()][-1]),
        )
    if (counted["steps"], counted["samples"]) != (ROLLOUT * len(pairs), 10 * ROLLOUT * len(pairs)):
        sys.exit(f"The probe should have seen {len(pairs)} cycles and no others: {counted}")
    costs = [1 - bare / watched for watched, bare in pairs[WARMUP_PAIRS:]]
    draws = [statistics.median(random.Random(n).choices(costs, k=len(costs))) for n in range(1000)]
    low, *_, high = statistics.quantiles(draws, n=40)
    rate = ROLLOUT / statistics.median(bare for _, bare in pairs)
    print(
        f"{len(costs)} pairs, {rate:,.0f} steps/s: "
        f"median cost {statistics.median(costs):.2%} (95% interval {low:.2%} to {high:.2%})"
    )


if __name__ == "__main__":
    train() if sys.argv[1:] == ["train"] else main()

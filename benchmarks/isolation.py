"""What isolation costs a trainer: its speed with and without it, in runs that take turns.

python benchmarks/isolation.py [--rounds N]
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from autotune.runner.job import make_job
from autotune.runner.local.backend import LocalBackend
from autotune.runner.tasks import SpeedTask
from autotune.space.load import load_space
from autotune.store.journal import open_journal

LOOP = """
import gymnasium
env, log = gymnasium.make("CartPole-v1"), open("log.txt", "w")
env.reset()
while True:
    if any(env.step(0)[2:4]):
        env.reset()
    {each_step}
"""
CASES = {
    "no file": "pass",
    "a line to an open file at each step": "print('step', file=log, flush=True)",
    "a file opened at each step": "open('state.txt', 'a').close()",
}


def measurer(stack: contextlib.ExitStack, isolate: bool):
    """Gives a function that measures the script once."""
    keys = {"command": "python train.py {x}", "space": {"x": [1]}, "baseline": {"x": 1}}
    loaded = load_space(None, keys | {"isolate": isolate, "measure": {"duration": 1}})
    backend, folder = stack.enter_context(contextlib.closing(LocalBackend())), Path(f"{isolate}")
    experiment = loaded.fit(backend.machine(None))
    backend.load_trainer(loaded.code, folder)
    journal = stack.enter_context(open_journal(folder, experiment, loaded.code, 0))
    task = SpeedTask(config={"x": 1}, seed=0, timing=experiment.timing, log_name="run")

    def measure() -> tuple[float, float]:
        began = time.monotonic()
        rate = backend.measure(make_job(task, journal)).rate
        return 1e6 / rate, time.monotonic() - began

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    for name, each_step in CASES.items():
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
            )
            Path("train.py").write_text(LOOP.format(each_step=each_step))
            measures = measurer(stack, isolate=False), measurer(stack, isolate=True)
            pairs = [[measure() for measure in measures] for _ in range(rounds)]
        plain, isolated = (statistics.median(pair[n][0] for pair in pairs) for n in (0, 1))
        added_sec = statistics.median(pair[1][1] - pair[0][1] for pair in pairs)
        print(f"{name}: {plain:.1f} and {isolated:.1f} µs a step; {added_sec:+.2f} s a trial")


if __name__ == "__main__":
    main()

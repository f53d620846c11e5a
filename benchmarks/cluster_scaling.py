"""How much sooner 4 Ray nodes explore than 1. Target: at least 3 times.

    python tests/elsewhere.py python benchmarks/cluster_scaling.py

The nodes are real, and all on this machine, so the trainer is paced by the clock and takes little
CPU. The search has 30 trials, of 0.5 s and 2 s. Exploration runs from the start of the
first measurement to the end of the last before confirmation.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from autotune.operations import run_search
from autotune.records.text import plural
from autotune.space.load import load_space

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from local_cluster import LocalCluster


class StopwatchFromFirstRun:
    def __init__(self) -> None:
        self.start, self.has_started, self.ends = 0.0, False, []

    def notice(self, message) -> None:
        pass

    def finished(self, line, measurement) -> None:
        self.ends.append((time.monotonic() - self.start, measurement))

    def started(self, progress) -> None:
        if not self.has_started:
            self.start, self.has_started = time.monotonic(), True


def train(config, meter) -> None:
    period, start, cycles = 0.02, time.monotonic(), 0
    while meter.running:
        cycles += 1
        time.sleep(max(start + cycles * period - time.monotonic(), 0))
        steps = 100 + 5 * config["a"] + 3 * config["b"]
        meter.update(8 * steps)
        meter.step(steps)


def search(address: str) -> float:
    knobs = dict.fromkeys("ab", range(1, 11))
    keys = {"trainer": train, "space": knobs, "baseline": dict.fromkeys(knobs, 1)}
    keys |= {"budget": {"trials": 30}, "measure": {"duration": 2}}
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as out:
        loaded, watch = load_space(None, keys, workdir=Path(out)), StopwatchFromFirstRun()
        _, outcome = run_search(loaded, Path(out, "run"), watch, 0, ray=address)
    explored = [(at, run) for at, run in watch.ends if not run.round]
    nodes = len({run.node for _, run in explored})
    print(
        f"{plural(nodes, 'node')}: explored in {explored[-1][0]:.1f} s, with "
        f"{len(explored)} runs; {time.monotonic() - start:.0f} s in all, of which "
        f"{watch.start - start:.0f} s to join; chose {outcome.best.config}",
        flush=True,
    )
    return explored[-1][0]


def main() -> None:
    with closing(LocalCluster()) as cluster:
        cluster.add("a")
        alone_sec = search(cluster.address)
        with cluster.also("b", "c", "d"):
            print(f"{alone_sec / search(cluster.address):.2f} times as fast")


if __name__ == "__main__":
    main()

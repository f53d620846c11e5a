"""``autotune report`` on 300 and 3,000 made-up measurements. Target: 12x the time, 500 MB."""

import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from autotune.records.measurements import Machine, SpeedMeasurement, Stage, Status, Timeline
from autotune.space.load import load_space
from autotune.store.journal import open_journal

KEYS = {
    "trainer": "dqn",
    "space": {
        "batch_size": {"min": 32, "max": 256, "step": 8},
        "num_envs": {"min": 1, "max": 256},
        "update_every": [4, 8, 16],
        "replay_threads": [0, 1, 2],
        "vectorization": ["sync", "async", "native"],
    },
}


def write_run(folder: Path, count: int) -> None:
    """Each is another config, and one in ten has crashed."""
    loaded, rng = load_space(None, KEYS), random.Random(0)
    experiment = loaded.fit(Machine("made up", 8, 32))
    space = experiment.space
    configs = {space.key(space.baseline): space.baseline}
    while len(configs) < count:
        (config,) = space.grid.sample(rng, 1)
        configs[space.key(config)] = config
    with open_journal(folder, experiment, loaded.code, 0) as journal:
        for index, config in enumerate(configs.values()):
            metrics = {
                "env_steps_per_sec": rng.uniform(1e3, 1e4),
                "updates_per_step": 1 / config["update_every"],
                "samples_per_step": config["batch_size"] / config["update_every"],
                "cpu_cores": rng.uniform(1, 8),
                "ram_gib": rng.uniform(1, 2),
            }
            sec = tuple(0.2 * cut + rng.random() / 100 for cut in range(14))
            phases = dict.fromkeys(("env", "inference", "replay", "learn"), sec)
            line = Timeline(sec, sec, 3, 0.0, 1, phases, sec, sec)  # as long as a real trial's
            run = SpeedMeasurement(config, Stage.EXPLORE, 0, 0, Status.OK, timeline=line)
            crashed = replace(run, status=Status.CRASHED, reason="made up")
            journal.append(crashed if index % 10 == 9 else replace(run, metrics=metrics))


def report(folder: Path) -> tuple[float, float]:
    """Seconds, and peak RSS in MB."""
    start = time.monotonic()
    command = [sys.executable, "-m", "autotune", "report", str(folder)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit("the report failed")
    return time.monotonic() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, str(count)) for count in (300, 3_000)]
        for folder in folders:
            write_run(folder, int(folder.name))
        for _ in range(3):
            (small, _), (large, megabytes) = map(report, folders)
            print(f"{small:.2f} s and {large:.2f} s: {large / small:.1f}x, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()

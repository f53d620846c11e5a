"""What only a real GPU can show. Each part is sized for under 8 minutes on one.

    python benchmarks/gpu.py [PART [OUT]]     # OUT is a new folder; by default results/gpu

The part `search`, the default, compares autotune's readings of a steady load with nvidia-smi's,
provokes a real out-of-memory, and runs a DQN search. The parts `cartpole` and `pong` measure each
built-in on the GPU, without and with `compile`. The exit status is 1 if any check fails.
"""

import contextlib
import logging
import math
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import autotune
from autotune.execution.sensors.nvml import find_gpus
from autotune.trainers.knobs import BUILT_INS

QUICKSTART = Path(__file__).parents[1] / "search_spaces" / "quickstart.yaml"
ENVS = {"cartpole": "CartPole-v1", "pong": "ALE/Pong-v5"}
ONE_GPU = {"num_gpus": 1}


def steady_load(config: Mapping[str, Any], meter: autotune.Meter) -> None:
    """Holds ``gib`` of the GPU, and keeps it busy for about half of the time."""
    import torch

    held = torch.zeros(config["gib"] * 2**30, dtype=torch.uint8, device="cuda")
    matrix = torch.randn(4096, 4096, device=held.device)
    while meter.running:
        start = time.monotonic()
        (matrix @ matrix).sum().item()
        time.sleep(min(time.monotonic() - start, 0.1))
        meter.step()
        meter.update(1)


@contextlib.contextmanager
def nvidia_smi(uuid: str) -> Iterator[list[list[float]]]:
    """Collects utilisation (%), memory (MiB) and power (W), a few times a second."""
    query = "--query-gpu=utilization.gpu,memory.used,power.draw"
    command = ["nvidia-smi", "-i", uuid, query, "--format=csv,noheader,nounits"]
    rows: list[list[float]] = []
    done = threading.Event()

    def read() -> None:
        cells = subprocess.check_output(command, text=True).split(",")
        rows.append([float("nan" if "[" in cell else cell) for cell in cells])

    def poll() -> None:
        while not done.wait(0.2):
            read()

    read()
    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield rows
    finally:
        done.set()
        thread.join()


def check(what: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'} {what}")
    return holds


def compare_readings(uuid: str) -> list[bool]:
    keys = {"space": {"gib": [2]}, "baseline": {"gib": 2}, "fixed": ONE_GPU}
    with tempfile.TemporaryDirectory() as out, nvidia_smi(uuid) as rows:
        ours = autotune.search(steady_load, out=out, **keys).trials.iloc[0]
    idle_mib = rows[0][1]
    loaded = [row for row in rows if row[1] - idle_mib > 2048]
    util, mib, watts = map(statistics.median, zip(*loaded, strict=True))
    our_watts = ours.gpu_joules_per_kstep * ours.env_steps_per_sec / 1000
    pairs = [
        ("utilisation, %", ours.gpu_util_pct, util, 10),
        ("memory, GiB", ours.gpu_memory_gib, (mib - idle_mib) / 1024, 0.25),
        ("power, W", our_watts, watts, 0.2 * watts),
    ]
    return [
        check(f"{name}: {own:.2f}, nvidia-smi {theirs:.2f}", abs(own - theirs) <= slack)
        for name, own, theirs, slack in pairs
        if not math.isnan(theirs)  # nvidia-smi has none either
    ]


def run_out_of_memory() -> list[bool]:
    keys = {"space": {"gib": [1, 4096]}, "baseline": {"gib": 1}, "fixed": ONE_GPU}
    with tempfile.TemporaryDirectory() as out:
        result = autotune.search(steady_load, out=out, **keys)
    last = result.trials.iloc[-1]
    return [
        check(f"4 TiB: {last.status}: {last.reason}", last.status == "out_of_memory"),
        check(f"the search went on, to {result.best}", result.speedup is not None),
    ]


def search_dqn(out: Path) -> list[bool]:
    result = autotune.search(QUICKSTART, out=out, budget={"trials": 16, "time": 270})
    trials = result.trials
    on_gpu = trials[trials.params_num_gpus > 0]
    print(result.pareto.dropna(axis=1, how="all").to_string(index=False))
    return [
        check(f"DQN: {len(trials)} trials ran", bool((trials.status == "ok").all())),
        check(f"DQN: {len(on_gpu)} used the GPU", bool((on_gpu.gpu_util_pct > 0).all())),
        check(f"DQN: {result.speedup}x with {result.best}", result.speedup is not None),
    ]


def compare_compiled(name: str, env: str, out: Path) -> list[bool]:
    """One run of each, since compiling leaves no time for rounds of confirmation."""
    fixed = {"env": env, "num_envs": 16, "num_threads": 1, **ONE_GPU}
    if "buffer_size" in BUILT_INS[name].settings:
        fixed |= {"buffer_size": 50_000, "replay_threads": 1, "compression": "lz4"}
    limits = {"cpu_cores": {"max": 0}}  # which no trial meets, so none becomes a finalist
    trials = autotune.search(
        name, fixed=fixed, space={"compile": [False, True]}, limits=limits, out=out
    ).trials
    if not check(f"{name}: {list(trials.status)}", list(trials.status) == ["ok", "ok"]):
        return [False]
    (eager, compiled), util = trials.env_steps_per_sec, list(trials.gpu_util_pct.round())
    rates = f"{eager:,.0f} steps/s, and {compiled:,.0f} compiled ({compiled / eager:.2f}x)"
    return [check(f"{name}: {rates}, with the GPU at {util}%", min(util) > 0)]


def main() -> None:
    part = sys.argv[1] if sys.argv[1:] else "search"
    if part not in ("search", *ENVS):
        sys.exit(__doc__)
    gpus, out = find_gpus(), Path(sys.argv[2] if sys.argv[2:] else "results/gpu")
    if not gpus.allowed:
        sys.exit(f"This benchmark needs a GPU: {gpus.why_none}.")
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    gpu, start = gpus.allowed[0], time.monotonic()
    print(f"{gpu.name}, driver {gpus.driver}")
    if part == "search":
        checks = [*compare_readings(gpu.uuid), *run_out_of_memory(), *search_dqn(out / part)]
    else:
        checks = [
            holds
            for name in BUILT_INS
            for holds in compare_compiled(name, ENVS[part], out / f"{name}-{part}")
        ]
    print(f"{sum(checks)} of {len(checks)} checks hold, after {time.monotonic() - start:.0f} s")
    sys.exit(not all(checks))


if __name__ == "__main__":
    main()

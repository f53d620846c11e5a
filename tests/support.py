"""What several test modules share."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from autotune.records.measurements import Gpu, Machine
from autotune.space.load import load_space

TESTS = Path(__file__).parent
ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FORMAT_1 = TESTS / "fixtures" / "format-1"
FORMAT_2 = TESTS / "fixtures" / "format-2"
TOYS = TESTS / "toys.py"
QUICK = {"warmup": 0.05, "duration": 0.15}
CPU_MACHINE = Machine("Test CPU", 4, 16.0, no_gpu_reason="no NVIDIA driver was found")
GPU_MACHINE = replace(
    CPU_MACHINE, gpus=(Gpu("GPU-a", "Card", 16), Gpu("GPU-b", "Card", 16)), no_gpu_reason=None
)


def need(program):
    """Its path. Without it the test is skipped, except in CI, which installs it."""
    if path := shutil.which(program):
        return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def _unchecked(keys):
    """Most toys have no returns, so a test that wants the learning check gives ``verify``."""
    return {} if "time_to_target_sec" in (keys.get("objectives") or ()) else {"verify": False}


def write_space(folder, toy="paced", **keys):
    path = Path(folder, "space.yaml")
    if toy == "on_gpu":  # it tells the NVML stand-in of its load through files
        keys["isolate"] = False
    usual = {"trainer": f"{TOYS}:{toy}", "measure": QUICK} | _unchecked(keys)
    path.write_text(json.dumps(usual | keys, indent=1))
    return path


def start_cli(*arguments, environ=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", *map(str, arguments)],
        env={**os.environ, **(environ or {})},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options},
    )


def cli(*arguments, **options):
    with start_cli(*arguments, **options) as process:
        try:
            stdout, stderr = process.communicate(timeout=200)
        finally:
            process.kill()
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def experiment_of(file=None, machine=CPU_MACHINE, needs_knobs=True, **keys):
    return load_space(file and Path(file), keys, needs_knobs=needs_knobs).fit(machine)


def toy_experiment(machine=CPU_MACHINE, **keys):
    return experiment_of(None, machine, **{"trainer": f"{TOYS}:paced"} | _unchecked(keys) | keys)


def patiently(attempt):
    """For a test in which a process must get somewhere before a timeout that the test waits out.

    ``attempt(factor)`` scales its timeout, and returns None if the process did not get there.
    """
    return next(filter(None, map(attempt, (1, 4, 16))))


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)

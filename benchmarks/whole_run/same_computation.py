"""How much quicker do the speed-ups make a trainer, with nothing else changed?

    python benchmarks/whole_run/same_computation.py CHECKOUTS [CASE ...]

`autotune init` chooses the speed-ups. The script then runs as it is, with torch's public switches
alone, with those and `torch.compile`, and with the speed-ups. The four share one core at the same
time, so that they meet the same noise. A clock that is not the product's takes each one's CPU time
over the same env steps, with no probe, and after the first update has compiled. Give it one core.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from cases import CASES, SPEED_CASES, Case
from ruamel.yaml import YAML
from timing import PYTHON, environment, with_clock

from autotune.records.invocation import Invocation
from autotune.runner.local.launcher import agent_environ

SWITCHES = "no_argument_checks,fused_adam,frozen_gc"


def chosen_speedups(case: Case, checkouts: Path) -> tuple[str, float]:
    """Their names, and the gain that the plan expects of them."""
    folder, words = checkouts / case.folder, shlex.split(case.arguments)
    command = [sys.executable, "-m", "autotune", "init", "--", PYTHON, *words]
    subprocess.run(
        command, check=True, stdout=sys.stderr, cwd=folder, env=environment(case, checkouts)
    )
    text = (folder / "space.yaml").read_text()
    saving = re.search(r"in about ([\d.]+)% less time", text)
    for name in ("space.yaml", "autotune.schema.json"):
        (folder / name).unlink()
    names = YAML().load(text)["space"].get("speedups", [""])[0]
    return names, 100 / (100 - float(saving[1])) if saving else 1.0


def cpu_seconds(case: Case, checkouts: Path, variants: list[tuple[str, bool]]) -> list[float]:
    """A variant has the names of its speed-ups, and says whether it is compiled."""
    with tempfile.TemporaryDirectory() as folder:
        logs, runs = [Path(folder, str(number)) for number in range(len(variants))], []
        for log, (names, is_compiled) in zip(logs, variants, strict=True):
            variables = with_clock(case, checkouts, log)
            variables["WHOLE_RUN_SPAN"] = json.dumps([*case.timed_steps, len(variants)])
            variables["WHOLE_RUN_COMPILE"] = "1" * is_compiled
            if names:  # as `autotune run` sets them
                overrides = Invocation(overrides={"autotune.speed_up": names})
                variables |= agent_environ(overrides, variables)
            command = [PYTHON, *shlex.split(case.arguments), "--seed", "1"]
            place = {"cwd": checkouts / case.folder, "env": variables}
            runs.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, **place))
        if {run.wait() for run in runs} != {0}:
            raise RuntimeError(f"{case.arguments} failed")
        return [float(log.read_text().rpartition("span")[2]) for log in logs]


def print_row(label: str, gains: list[float], names: str) -> None:
    print("|", label, *(f"| {gain:.2f}x" for gain in gains), "|", names, "|", flush=True)


def main() -> None:
    cases = {name: case for name, case in (CASES | SPEED_CASES).items() if case.timed_steps}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("checkouts", type=lambda path: Path(path).resolve())
    parser.add_argument("cases", nargs="*", default=list(cases))
    args, gains = parser.parse_args(), []
    for name in args.cases:
        names, expected = chosen_speedups(cases[name], args.checkouts)
        variants = [("", False), (SWITCHES, False), (SWITCHES, True), (names, False)]
        usual, *others = cpu_seconds(cases[name], args.checkouts, variants)
        gains.append([*(usual / seconds for seconds in others), expected])
        print_row(name, gains[-1], names)
    print_row("geometric mean", list(map(geometric_mean, zip(*gains, strict=True))), "")


if __name__ == "__main__":
    main()

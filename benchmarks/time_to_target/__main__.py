"""How much sooner does each tuner's pick reach the target return? See docs/benchmarks.md.

tune: each tuner picks a config. time: the baseline and the picks train on fresh seeds, in turns.
run: both, case by case. table: prints the results. What the results file holds is not repeated.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from cases import CASES, Case
from clock import warm_up
from peers import PEERS, tune_with
from results_file import Results, Timing, Tuning
from table import print_tables

import autotune

TUNERS = ["autotune", *PEERS]
FIRST_FRESH_SEED, SEED_GAP = 7_000_001, 1000  # a script gives its envs consecutive seeds
PICK_CAP_FACTOR = 3  # times the baseline's median


def tune(case: Case, tuner: str, repeat: int, budget_sec: float, results: Results) -> None:
    if tuner in PEERS:
        warm_up()
        pick, spent_sec, details = tune_with(tuner, case, repeat, budget_sec)
    else:
        # A new folder, since a resumed search would have had more time than is recorded here.
        results.file.parent.mkdir(parents=True, exist_ok=True)
        details = tempfile.mkdtemp(prefix=f"{case.name}-{tuner}-{repeat}-", dir=results.file.parent)
        search, began = autotune.search, time.monotonic()
        best = search(case.file, out=details, seed=repeat, budget={"time": budget_sec}).best
        pick, spent_sec = case.point(best or case.baseline), time.monotonic() - began
    results.add(
        Tuning(
            case=case.name,
            target=case.target,
            tuner=tuner,
            repeat=repeat,
            budget_sec=budget_sec,
            spent_sec=spent_sec,
            baseline=case.baseline,
            pick=pick,
            details=details,
        )
    )
    print(f"{case.name}: {tuner}, repeat {repeat}, took {spent_sec:.0f} s for {pick}", flush=True)


def tune_all(case: Case, args: argparse.Namespace, results: Results) -> None:
    budget_sec = args.budget or case.budget_sec
    stored = results.tunings(case.name, budget_sec)
    done = {(tuning.tuner, tuning.repeat) for tuning in stored if tuning.target == case.target}
    for repeat in args.repeat:
        for tuner in _rotated(args.tuner, repeat):
            if args.again or (tuner, repeat) not in done:
                tune(case, tuner, repeat, budget_sec, results)


def time_all(case: Case, args: argparse.Namespace, results: Results) -> None:
    points = [case.baseline]
    for tuning in results.tunings(case.name, args.budget):
        if tuning.tuner in args.tuner and tuning.repeat in args.repeat:
            points += [] if tuning.pick in points else [tuning.pick]
    for index in range(args.seeds):
        seed = FIRST_FRESH_SEED + SEED_GAP * index
        for point in _rotated(points, index):
            is_baseline = point == case.baseline
            if is_baseline and index >= (args.baseline_seeds or args.seeds):
                continue
            if seed in results.timings(case.name, case.target, point) and not args.again:
                continue
            run = case.run(point, seed, case.limit_sec if is_baseline else _cap_sec(case, results))
            if is_baseline and run.error:
                sys.exit(f"{case.name}: the baseline crashed.\n{run.error}")
            results.add(Timing(case.name, case.target, point, seed, case.limit_sec, run))
            line = f"{run.ending} at {run.seconds:.1f} s and {run.steps:,} steps"
            print(f"{case.name}: seed {seed}, {line}: {point}", run.error or "", flush=True)


def _cap_sec(case: Case, results: Results) -> float:
    timings = results.timings(case.name, case.target, case.baseline).values()
    return min(case.limit_sec, PICK_CAP_FACTOR * median(timing.run.seconds for timing in timings))


def _rotated(items: list, turns: int) -> list:
    turns %= len(items)
    return items[turns:] + items[:turns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("command", choices=["run", "tune", "time", "table"])
    add("--case", nargs="+", choices=CASES, default=list(CASES))
    add("--tuner", nargs="+", choices=TUNERS, default=TUNERS)
    add("--repeat", nargs="+", type=int, default=[0, 1, 2], help="the tuners' seeds")
    add("--budget", type=float, help="in seconds, in place of the space file's")
    add("--seeds", type=int, default=9, help="how many fresh seeds time each config")
    add("--baseline-seeds", type=int, help="fewer for the baseline, whose runs are the longest")
    add("--again", action="store_true", help="replace the selected results")
    add("--results", type=Path, default=Path("results/time_to_target/results.jsonl"))
    args = parser.parse_args()

    results = Results(args.results)
    if args.command == "table":
        print_tables(results, args.case, args.budget)
        return
    # The space files' `python` must be this one, as it is for the clock.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        cases = [Case(name) for name in args.case]
    except autotune.SpaceError as error:
        sys.exit(str(error))
    for case in cases:
        if args.command in ("run", "tune"):
            tune_all(case, args, results)
        if args.command in ("run", "time"):
            time_all(case, args, results)


if __name__ == "__main__":
    main()

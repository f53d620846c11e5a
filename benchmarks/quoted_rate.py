"""A pick's quoted rate against one fresh run of 60 s. Target: within 5% in the median.

Only confirmation is quoted, so each search has just the baseline and one config: the optimum of a
recorded landscape, with the given count of threads. A case takes about 2 minutes.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from landscape import FOLDER, Landscape
from single_runs import fitted, measuring

import autotune
from autotune.records.measurements import RATE
from autotune.records.text import plural
from autotune.report.outcome import assess
from autotune.runner.tasks import SpeedTask
from autotune.space.load import load_space
from autotune.store.run import read_run

CASES = (("dqn", 1), ("sb3", 1), ("impala", 1), ("dqn", 2), ("sb3", 2))
LONG_SEC = 60


def error(name: str, threads: int) -> float:
    land = Landscape(name)
    optimum = dict(zip(land.knobs, max(land.feasible, key=land.share), strict=True))
    knobs = {knob: [value] for knob, value in (optimum | {"num_threads": threads}).items()}
    loaded = load_space(FOLDER / f"{name}.yaml", {"space": knobs})
    with tempfile.TemporaryDirectory() as out:
        autotune.search(FOLDER / f"{name}.yaml", out=out, space=knobs, verify=False)
        pick = assess(read_run(Path(out))).picks["fastest"]
    timing = replace(fitted(loaded).timing, duration_sec=LONG_SEC)
    with measuring(loaded) as measure:
        run = measure(SpeedTask(config=pick.config, seed=0, timing=timing, log_name="long"))
    quoted, long = pick.metrics[RATE], run.metrics[RATE]
    print(
        f"{name}, {plural(threads, 'thread')}: {quoted:,.0f} steps/s over {len(pick.runs)} runs, "
        f"and {long:,.0f} over {LONG_SEC} s: {quoted / long - 1:+.1%}",
        flush=True,
    )
    return quoted / long - 1


if __name__ == "__main__":
    errors = [error(*case) for case in CASES]
    print(f"median {median(errors):+.1%}; of the absolute errors {median(map(abs, errors)):.1%}")

"""A pick's quoted rate against one fresh run of 60 s. Target: within 5% in the median.

Only confirmation is quoted, so each search has just the baseline and one config: the optimum of a
recorded landscape, with the given count of threads. A case takes about 2 minutes.
"""

import tempfile
from pathlib import Path
from statistics import median

from landscape import FOLDER, Landscape
from live_search import Stopwatch, fresh_run

from autotune.config.load import load_space
from autotune.operations import run_search
from autotune.records import RATE
from autotune.text import plural

CASES = (("dqn", 1), ("sb3", 1), ("impala", 1), ("dqn", 2), ("sb3", 2))
LONG_SEC = 60


def error(name: str, threads: int) -> float:
    land = Landscape(name)
    optimum = dict(zip(land.knobs, max(land.feasible, key=land.share), strict=True))
    knobs = {knob: [value] for knob, value in (optimum | {"num_threads": threads}).items()}
    loaded = load_space(FOLDER / f"{name}.yaml", {"space": knobs})
    with tempfile.TemporaryDirectory() as out:
        pick = run_search(loaded, Path(out), Stopwatch(), 0)[1].picks["fastest"]
    quoted, long = pick.metrics[RATE], fresh_run(loaded, pick.config, LONG_SEC).metrics[RATE]
    print(
        f"{name}, {plural(threads, 'thread')}: {quoted:,.0f} steps/s over {len(pick.runs)} runs, "
        f"and {long:,.0f} over {LONG_SEC} s: {quoted / long - 1:+.1%}",
        flush=True,
    )
    return quoted / long - 1


if __name__ == "__main__":
    errors = [error(*case) for case in CASES]
    print(f"median {median(errors):+.1%}; of the absolute errors {median(map(abs, errors)):.1%}")

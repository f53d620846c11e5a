"""The finding that runs on slots of one machine slowed each other."""

from dataclasses import replace

import pytest
from simulated_learning import FOLDER, Behaviour, search

from autotune.analysis.measuring_findings import slowed_by_jobs
from autotune.records.measurements import Stage
from autotune.store.run import read_run

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.mark.parametrize("stage", [Stage.TEST, Stage.TUNE])
@pytest.mark.parametrize(
    ("seconds", "alone_sec", "search_cores", "expected"),
    [
        (40, 10, 1, {"rate_alone": 100, "rate_side_by_side": 25}),
        (11, 10, 1, None),
        (40, None, 1, None),
        (40, None, 3, {"rate_alone": 40, "rate_side_by_side": 25, "cpu_cores": 3, "slot_cores": 1}),
        (25, None, 3, None),
    ],
    ids=["slower", "as fast", "nothing to compare", "short of cores", "its threads only spun"],
)
def test_runs_that_were_slower_side_by_side_are_reported(
    seconds, alone_sec, search_cores, expected, stage
):
    search(lambda c: Behaviour(40 * c["x"], 500), space={"x": [1, 2]}, baseline={"x": 1})
    run = read_run(FOLDER)
    speed, learning = run.speed_runs[0], run.learning_runs[0]  # the baseline's, at 40 steps/s

    def took(seconds, runs_beside):
        result = replace(learning.learning, seconds=seconds, steps=1000, curve=())
        return replace(
            learning, stage=stage, learning=result, slot_cores=1, runs_beside=runs_beside
        )

    runs = [replace(speed, metrics=speed.metrics | {"cpu_cores": search_cores})]
    runs += [took(seconds, 1), took(seconds, 0.9), *([took(alone_sec, 0)] if alone_sec else [])]
    found = [f.evidence for f in slowed_by_jobs(replace(run, measurements=tuple(runs)))]
    assert found == ([expected] if expected else [])

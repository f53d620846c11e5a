"""Verification on slots of one machine, and the finding that they slowed the runs."""

from dataclasses import replace

import pytest
from simulated_learning import FOLDER, Learner, by_batch, verify

from autotune.analysis.measuring_findings import slowed_by_jobs
from autotune.records.measurements import Stage
from autotune.runner.tasks import NodeCheck
from autotune.store.run import read_run

TIMES = by_batch(b32=10, b64=6, b128=5)
pytestmark = pytest.mark.usefixtures("no_fsync")


class WithoutNodeChecks(Learner):
    def measure(self, task):
        assert not isinstance(task, NodeCheck)
        return super().measure(task)


def test_more_slots_than_seeds_are_all_used_and_no_run_is_made_twice():
    slots = [f"slot {number}" for number in range(1, 13)]
    outcome, learner = verify(WithoutNodeChecks(TIMES), nodes=slots)
    runs = [(str(task.config), task.round) for task in learner.tasks]
    assert len(set(runs)) == len(runs) == 5 * len(outcome.verification.all_arms)
    assert {task.node for task in learner.tasks} == set(slots)
    assert outcome.best.config["batch"] == 128


@pytest.mark.parametrize("stage", [Stage.VERIFY, Stage.TUNE])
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
    verify(TIMES)
    run = read_run(FOLDER)
    speed, learning = run.speed_runs[0], run.learning_runs[0]  # the baseline's, at 40 steps/s

    def took(seconds, runs_beside):
        result = replace(learning.learning, seconds=seconds, curve=())
        return replace(
            learning, stage=stage, learning=result, slot_cores=1, runs_beside=runs_beside
        )

    runs = [replace(speed, metrics=speed.metrics | {"cpu_cores": search_cores})]
    runs += [took(seconds, 1), took(seconds, 0.9), *([took(alone_sec, 0)] if alone_sec else [])]
    found = [f.evidence for f in slowed_by_jobs(replace(run, measurements=tuple(runs)))]
    assert found == ([expected] if expected else [])

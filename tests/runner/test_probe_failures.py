"""A probe that fails is reported as such, at once, and never as a fault of the trainer's."""

import sys
from pathlib import Path

import pytest
from backend_contract import measuring

from autotune.analysis.measuring_findings import probe_failed
from autotune.runner.local.backend import LocalBackend

TRAINS = """
import sys, time
{before}
import gymnasium
env = gymnasium.make("Pendulum-v1")
env.reset()
for step in range(10**6):
    env.step([0.0])
    time.sleep(0.001)
    if step == 20:
        {later}
"""


def measured(before="", later="pass", **changes):
    Path("train.py").write_text(TRAINS.format(before=before, later=later))
    with measuring(LocalBackend(), command=[sys.executable, "train.py", "{rate}"]) as run:
        return run({}, expects_updates=False, **changes)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"later": "sys.modules['_autotune_agent.probe.state'].counters = None"}, "has stopped"),
        ({"before": "sys.modules['_autotune_agent.channel'] = None"}, "cannot be loaded"),
    ],
)
def test_a_probe_that_fails_ends_the_run_and_is_named(fault, words):
    run = measured(**fault)
    (finding,) = probe_failed([run])
    assert (run.status, finding.code) == ("probe_failed", "probe_failed")
    assert words in run.reason
    assert words in finding.message


def test_a_run_of_which_only_a_part_could_be_counted_has_a_rate_and_the_finding():
    Path("torch.py").touch()
    run = measured(before="import torch")
    (finding,) = probe_failed([run])
    assert run.ok
    assert "the probe cannot watch torch" in finding.message

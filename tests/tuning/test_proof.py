"""The size of a finalist's test, and the time that is kept for its runs."""

from types import SimpleNamespace

import pytest

from autotune.records.measurements import ProofRule
from autotune.tuning.target.proof import Proof


def ample_proof():
    history = SimpleNamespace(baseline_sec=3.5, startup_sec=0.15, baseline_tests=[])
    return Proof(history, 1, own_sec=1.5, rule=ProofRule(True, 14), begun=(0, 0))


@pytest.mark.parametrize("most_sec", [60, 90, 120])
def test_many_seeds_of_the_finalist_leave_time_for_whole_runs_of_the_baseline(most_sec):
    proof = ample_proof()
    own, theirs = proof.seeds(most_sec, slack_sec=0)
    assert 9 <= own <= 2 * theirs
    assert (most_sec - proof.held_back_sec(own)) / theirs >= proof.history.baseline_sec

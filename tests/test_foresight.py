"""The search learns a trainer's ratios, and stops proposing what would break the guard."""

import pytest
from support import space_of

from autotune.analysis.trials import build_trials
from autotune.records import Measurement, Stage, Status
from autotune.study.foresight import within_the_guard
from autotune.study.proposer import propose

SPACE = space_of(
    space={"batch": [16, 32, 64, 128], "every": [1, 2, 4, 8], "mode": ["a", "b"]},
    baseline={"batch": 32, "every": 2, "mode": "a"},
)
TRIED = [(32, 2), (16, 8), (128, 1), (64, 4), (16, 1), (128, 2)]


def trials(tried, samples=lambda batch, every: batch / every, mode="a"):
    def measured(batch, every):
        metrics = {"env_steps_per_sec": 100, "samples_per_step": samples(batch, every)}
        config = {"batch": batch, "every": every, "mode": mode}
        return Measurement(config, Stage.EXPLORE, 0, 0, Status.OK, metrics=metrics)

    return build_trials(SPACE, [measured(*point) for point in tried])


def kept(known, mode):
    points = within_the_guard(SPACE, known, list(SPACE.grid.points()))
    return {(point["batch"], point["every"]) for point in points if point["mode"] == mode}


def test_what_breaks_the_guard_is_left_out_and_what_is_on_its_bound_is_not():
    blurred = trials(TRIED, lambda batch, every: batch / every * (1.02 if every > 2 else 1))
    expected = {(16, 1), (32, 1), (32, 2), (64, 2), (64, 4), (128, 4), (128, 8)}
    assert kept(blurred, "a") == expected


@pytest.mark.parametrize(
    ("known", "mode"),
    [
        (trials(TRIED), "b"),  # which may train otherwise
        (trials(TRIED[:4]), "a"),  # too few to test a law
        (trials(TRIED, lambda batch, every: min(batch / every, 16)), "a"),  # no law of powers
        (trials(TRIED, lambda *_: 0), "a"),
    ],
)
def test_nothing_is_foreseen_that_the_trials_do_not_tell(known, mode):
    assert len(kept(known, mode)) == 16


def test_no_proposal_is_sure_to_break_the_guard():
    proposals = [propose(SPACE, trials(TRIED), seed, room=99) for seed in range(60)]
    assert {p["batch"] // p["every"] for p in proposals if p["mode"] == "a"} == {16, 32}

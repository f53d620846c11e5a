"""How many trials a search has left, and when it gives up on them."""

import re
from collections.abc import Sequence

from autotune.analysis.trials import Trial
from autotune.space.experiment import Experiment

# If this many trials fail in the same way and none succeeds, the cause is unlikely to be a knob.
SAME_FAILURES = 5
# A node runs the baseline again after this many other runs, which shows whether it has drifted.
BASELINE_EVERY = 10
_LEAST_TRIALS = 10


def trials_to_go(experiment: Experiment, trials: Sequence[Trial]) -> int:
    """How many more trials the budget allows and the space is known to have."""
    space, budget = experiment.space, experiment.request.budget.most_trials
    in_grid = sum(not trial.exclusion and not trial.is_baseline for trial in trials)
    unexplored = space.grid.found - in_grid - (space.why_invalid(space.baseline) is None)
    return max(unexplored if budget is None else min(budget - len(trials), unexplored), 0)


def least_trials(experiment: Experiment) -> int:
    """With ``trials: auto``, exploration does not stop before it has this many."""
    return max(2 * sum(len(own) > 1 for own in experiment.space.knobs.values()), _LEAST_TRIALS)


def common_failure(trials: Sequence[Trial]) -> Trial | None:
    """The latest trial, if all but the baseline failed with one message, apart from its numbers."""
    others = [trial for trial in trials if not trial.is_baseline and not trial.exclusion]
    kinds = {(trial.status, re.sub(r"0x\w+|\d[\d.,]*", "", trial.reason)) for trial in others}
    return others[-1] if len(kinds) == 1 and others[-1].failure else None

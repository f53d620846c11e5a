"""How long the baseline's pilot run is, and whether the search is worth going on with after it."""

from autotune.records.measurements import Ending
from autotune.tuning.target.curves import best_return, seems_to_hang, trained_sec
from autotune.tuning.target.history import History

# All shares are of the budget. The pilot that sets the target gets the first share, and the second
# if it has learned nothing.
_AUTOMATIC_PILOT_SHARES = (1 / 12, 1 / 4)
# A config that takes longer than this share of each node's time could not be tested. So no tuning
# run is longer, nor the pilot for a given target: a baseline that is too slow may still be tuned.
_RUN_SHARE = 1 / 8
# The search ends once runs have trained for this share, and none has come this far to the target.
_HOPELESS_SHARE, _LEAST_PROGRESS = 1 / 3, 0.6


def longest_try_sec(history: History, nodes: int) -> float:
    return min(_RUN_SHARE * nodes, _HOPELESS_SHARE) * history.budget_sec


def pilot_limit_sec(history: History, nodes: int) -> float | None:
    """None if another pilot would show no more than the last."""
    has_ended = any(m.learning.ending is Ending.FINISHED for m in history.pilots)
    if has_ended or is_target_trivial(history):
        return None
    limits = [longest_try_sec(history, nodes)]
    if history.is_automatic:
        limits = [share * history.budget_sec for share in _AUTOMATIC_PILOT_SHARES]
    tried_sec = trained_sec(history.pilot.learning) if history.pilot else 0.0
    return next((limit for limit in limits if limit > 1.2 * tried_sec), None)


def has_outgrown_pilot(history: History, nodes: int) -> bool:
    """True if the pilot was cut short, and a raised budget pays for twice as long a one."""
    pilot = history.pilots[-1]
    is_short = pilot.learning.ending is Ending.TIME_UP and not history.is_automatic
    has_doubled = longest_try_sec(history, nodes) >= 2 * pilot.learning.goal.limit_sec
    return is_short and has_doubled and history.was_revised_since(pilot)


def can_go_on(history: History) -> bool:
    """True if the pilot has shown a target that takes learning, and that may be within reach."""
    if history.pilot is None or history.target is None or is_target_trivial(history):
        return False
    return is_within_reach(history) or trying_sec(history) > history.budget_sec * _RUN_SHARE / 4


def is_within_reach(history: History) -> bool:
    """True if some run has reached the target or come near it, or more time would not help."""
    assert history.pilot
    levels = (best_return(run.learning) for run in history.runs)
    return (
        history.pilot.learning.ending is Ending.FINISHED
        or any(map(history.time_of, history.runs))
        or any(history.usual.share_at(level) >= _LEAST_PROGRESS for level in levels)
    )


def trying_sec(history: History) -> float:
    """What is left of the time in which some run must come near the target."""
    assert history.pilot
    if seems_to_hang(history.pilot.learning):
        return 0.0
    runs = (run.learning for run in history.runs if history.has_trained(run))
    trained = sum(trained_sec(run) for run in runs if run.goal.target_return == history.target)
    return _HOPELESS_SHARE * history.budget_sec - trained / history.nodes


def is_target_trivial(history: History) -> bool:
    """True if the baseline's very first return met it, unless an evaluation after training did."""
    if history.pilot is None or history.target is None or not history.pilot.learning.curve:
        return False
    _, steps, level = history.pilot.learning.curve[0]
    has_trained = steps > 0 and history.pilot.learning.goal.returns == "evaluation"
    return level >= history.target and not has_trained

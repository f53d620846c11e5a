"""Plans confirmation: rounds of the baseline and the finalists, in an order that rotates.

It may stop after each number of rounds in ``stats.intervals.CHECK_ROUNDS``.
"""

from collections.abc import Collection, Sequence

from autotune.analysis.trials import Trial
from autotune.stats.intervals import CHECK_ROUNDS, MIN_ROUNDS
from autotune.tuning.moves import with_same_training
from autotune.tuning.picks import EFFICIENT_SHARE

# A finalist is settled, and needs no more rounds, once its interval's upper bound over its estimate
# is at most this: the first value for a proven gain, and the second otherwise.
_PRECISE_GAIN, _PRECISE_TIE = 1.5, 1.05


def next_confirmation(
    baseline: Trial,
    finalists: Sequence[Trial],
    open_round: int | None,
    elsewhere: Collection[int],
    latest: int,
) -> tuple[Trial, int] | None:
    """The trial for a node to measure and its round, or None when it has nothing to settle.

    A round stays on one node. This node may complete ``open_round``, other nodes are running those
    of ``elsewhere``, and ``latest`` is the highest that has begun.
    """
    waiting = unsettled(baseline, finalists)
    members = [baseline, *finalists]
    for round_ in (latest + 1,) if open_round is None else (open_round, latest + 1):
        # Earlier rounds count as done, or several nodes would run past a check.
        ahead = {other for other in elsewhere if other < round_}
        due = {t.number for t in waiting if len(_paired(baseline, t) | ahead) < _next_check(t)}
        lacks_rounds = baseline.feasible and len(baseline.rounds.keys() | ahead) < MIN_ROUNDS
        if due or lacks_rounds:
            due.add(baseline.number)
        shift = (round_ - 1) % len(members)
        for trial in members[shift:] + members[:shift]:
            if trial.number in due and round_ not in trial.rounds:
                return trial, round_
    return None


def runs_to_go(baseline: Trial, finalists: Sequence[Trial]) -> int:
    """The runs that are needed until each unsettled finalist reaches its next check."""
    each = [_next_check(t) - len(_paired(baseline, t)) for t in unsettled(baseline, finalists)]
    return sum(each) + max([*each, MIN_ROUNDS - len(baseline.rounds), 0])


def unsettled(baseline: Trial, finalists: Sequence[Trial]) -> list[Trial]:
    """The finalists that need more rounds. One may have an interval that is still too wide."""
    gains = [trial.speedup.ratio for trial in finalists if trial.speedup and trial.speedup.is_gain]
    # Below the baseline, or this far below a proven gain, a finalist is beaten.
    bar = max([1.0, *(EFFICIENT_SHARE * gain for gain in gains)])
    # The leader of those that train as the baseline does has only that to beat.
    same = [trial.number for trial in with_same_training([baseline, *finalists])[1:2]]
    return [t for t in finalists if not _is_settled(t, 1.0 if t.number in same else bar)]


def _paired(baseline: Trial, trial: Trial) -> set[int]:
    return baseline.rounds.keys() & trial.rounds.keys()


def _next_check(trial: Trial) -> int:
    done = trial.speedup.rounds if trial.speedup else 0
    return next(rounds for rounds in CHECK_ROUNDS if rounds > done)


def _is_settled(trial: Trial, bar: float) -> bool:
    speedup = trial.speedup
    if speedup is None:
        return False
    if speedup.rounds not in CHECK_ROUNDS[:-1]:
        return speedup.rounds >= CHECK_ROUNDS[-1]
    if speedup.is_gain and speedup.rounds > MIN_ROUNDS:  # more would only narrow its interval
        return True
    precision = _PRECISE_GAIN if speedup.low > 1 else _PRECISE_TIE
    return speedup.high < bar or speedup.high / speedup.ratio <= precision

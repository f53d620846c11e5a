"""Plans confirmation: rounds of the baseline and the finalists, in an order that rotates."""

from collections.abc import Sequence

from autotune.analysis.statistics import LOOKS, MIN_ROUNDS
from autotune.analysis.trials import Trial

# A finalist is settled when the interval's top is within a factor of its speed-up: the first for
# a proven gain, the second where the question is whether there is any.
_PRECISE_GAIN, _PRECISE_TIE = 1.5, 1.05


def next_confirmation(
    baseline: Trial, finalists: Sequence[Trial], latest: int, is_open: bool
) -> tuple[Trial, int] | None:
    """The trial to measure and its round, or None when nothing is left to settle.

    ``latest`` is the number of the last round begun, which is filled up only if ``is_open``.
    """
    unsettled = {trial.number for trial in finalists if not _is_settled(trial)}
    if not unsettled and (baseline.confirmed or not baseline.feasible):
        return None
    members = [baseline, *finalists]
    for round_ in (latest, latest + 1) if is_open else (latest + 1,):
        shift = (round_ - 1) % len(members)
        for trial in members[shift:] + members[:shift]:
            if (trial.is_baseline or trial.number in unsettled) and round_ not in trial.rounds:
                return trial, round_
    raise AssertionError("a new round always lacks the baseline")


def runs_to_go(baseline: Trial, finalists: Sequence[Trial]) -> int:
    """Until each unsettled finalist reaches its next look."""

    def missing(trial: Trial) -> int:
        done = trial.speedup.rounds if trial.speedup else len(trial.rounds)
        return next((look - done for look in LOOKS if look > done), 0)

    each = [missing(trial) for trial in finalists if not _is_settled(trial)]
    return sum(each) + max([*each, MIN_ROUNDS - len(baseline.rounds), 0])


def _is_settled(trial: Trial) -> bool:
    speedup = trial.speedup
    if speedup is None:
        return False
    if speedup.rounds not in LOOKS[:-1]:
        return speedup.rounds >= LOOKS[-1]
    precision = _PRECISE_GAIN if speedup.low > 1 else _PRECISE_TIE
    return speedup.high < 1 or speedup.high / speedup.ratio <= precision

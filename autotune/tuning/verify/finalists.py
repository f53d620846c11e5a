"""Chooses the configs to train for real: a few that trade speed against changes to the training."""

import math
from collections.abc import Sequence

from autotune.analysis.trials import Trial
from autotune.records.measurements import TRAINING_RATIOS
from autotune.space.space import Space

# Update schedules, or speeds, within this factor count as the same.
_ALIKE = 1.1
# While every finalist learns worse, two more are checked at a time, up to this many in all.
MAX_FURTHER_FINALISTS = 6


def finalists_to_verify(
    space: Space, trials: Sequence[Trial], baseline: Trial, recommended: Trial
) -> list[Trial]:
    """The recommendation, the fastest that updates most like the baseline, and one in between."""

    def schedule(trial: Trial) -> dict[str, float]:
        return space.declared_ratios(trial.config) | trial.metrics

    def departure(trial: Trial) -> float:
        """How far its training per env step is from the baseline's, as a log ratio."""
        own, theirs = schedule(trial), schedule(baseline)
        known = (name for name in TRAINING_RATIOS if own.get(name) and theirs.get(name))
        return max((abs(math.log(own[name] / theirs[name])) for name in known), default=0.0)

    def changes(trial: Trial) -> int:
        return sum(trial.config[name] != baseline.config[name] for name in space.knobs)

    alike, others = math.log(_ALIKE), _faster(trials, _ALIKE * baseline.rate, [recommended])
    chosen, far = [recommended], departure(recommended)
    if milder := [trial for trial in others if departure(trial) < far - alike]:
        near = min(map(departure, milder))
        careful = next(trial for trial in milder if departure(trial) <= near + alike)
        if between := [trial for trial in milder if departure(trial) > near + alike]:
            return [recommended, between[0], careful]
        chosen.append(careful)
    # Other things that can harm learning, such as the env count, are not measured. So a config with
    # fewer changes is tried too.
    safest = chosen[-1]
    halfway = math.sqrt(safest.rate * baseline.rate)
    simpler = [
        trial
        for trial in others
        if trial.rate >= halfway
        and changes(trial) < changes(safest)
        and departure(trial) <= departure(safest) + alike
    ]
    return [*chosen, min(simpler, key=changes)] if simpler else chosen


def further_finalists(
    trials: Sequence[Trial], baseline: Trial, worse: Sequence[Trial]
) -> list[Trial]:
    """The next two to check, once all before them have learned worse.

    One is the fastest that is left. What harms learning often grows with the speed, so the other
    lies halfway, on a log scale, between the slowest candidate and the slowest that was worse.
    """
    worse = [trial for trial in worse if not trial.rate_factor]
    least_rate = _ALIKE * baseline.rate if baseline.feasible else 0.0
    candidates = _faster(trials, least_rate, worse)
    if len(candidates) <= 2:
        return candidates
    fastest, *rest = candidates
    halfway = math.sqrt(rest[-1].rate * min(trial.rate for trial in (fastest, *worse)))
    return [fastest, min(rest, key=lambda trial: abs(math.log(trial.rate / halfway)))]


def _faster(trials: Sequence[Trial], least_rate: float, taken: Sequence[Trial]) -> list[Trial]:
    """The feasible trials that are faster than this, the fastest first.

    Trials that were stopped early count too, since a mild config is often far behind the fastest.
    """
    numbers = {trial.number for trial in taken}
    pool = (t for t in trials if t.feasible and not (t.is_baseline or t.is_stale))
    faster = (trial for trial in pool if trial.rate > least_rate and trial.number not in numbers)
    return sorted(faster, key=lambda trial: -trial.rate)

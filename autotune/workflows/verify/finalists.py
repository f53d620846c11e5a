"""Chooses the configs to train for real: a few that trade speed against changes to the training."""

import math
from collections.abc import Sequence

from autotune.config.space import Space
from autotune.records import TRAINING_RATIOS
from autotune.workflows.trials import Trial

# Update schedules, or speeds, within this factor count as the same.
_ALIKE = 1.1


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

    least_rate, alike = _ALIKE * baseline.rate, math.log(_ALIKE)
    # Trials that were stopped early count too, since a mild config is often far behind the fastest.
    others = [t for t in trials if t.feasible and t is not recommended and t.rate > least_rate]
    others.sort(key=lambda trial: -trial.rate)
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

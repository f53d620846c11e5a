"""Which configs are worth training for real: a few that span the trade-off."""

import math
from collections.abc import Sequence

from autotune.analysis.trials import Trial
from autotune.records import RATE, TRAINING_RATIOS
from autotune.space.space import Space

# Update schedules, or speeds, within this factor count as the same.
_ALIKE = 1.1


def contenders(
    space: Space, trials: Sequence[Trial], baseline: Trial, recommended: Trial
) -> list[Trial]:
    """The recommendation, the fastest that updates most like the baseline, and one in between."""

    def schedule(trial: Trial) -> dict[str, float]:
        return space.declared_ratios(trial.config) | trial.metrics

    def departure(trial: Trial) -> float:
        own, theirs = schedule(trial), schedule(baseline)
        known = (name for name in TRAINING_RATIOS if own.get(name) and theirs.get(name))
        return max((abs(math.log(own[name] / theirs[name])) for name in known), default=0.0)

    def changes(trial: Trial) -> int:
        return sum(trial.config[name] != baseline.config[name] for name in space.knobs)

    least_rate, alike = _ALIKE * baseline.metrics[RATE], math.log(_ALIKE)
    others = [  # those that were stopped early too: a mild config is often far behind the fastest
        t for t in trials if t.feasible and t is not recommended and t.metrics[RATE] > least_rate
    ]
    others.sort(key=lambda trial: -trial.metrics[RATE])
    far = departure(recommended)
    if milder := [trial for trial in others if departure(trial) < far - alike]:
        near = min(map(departure, milder))
        careful = next(trial for trial in milder if departure(trial) <= near + alike)
        between = [trial for trial in milder if departure(trial) > near + alike]
        if between:
            return [recommended, between[0], careful]
        chosen = [recommended, careful]
    else:
        chosen = [recommended]
    # What else can harm learning, such as the env count, is not measured: so try fewer changes.
    safest = chosen[-1]
    halfway = math.sqrt(safest.metrics[RATE] * baseline.metrics[RATE])
    simpler = [
        trial
        for trial in others
        if trial.metrics[RATE] >= halfway
        and changes(trial) < changes(safest)
        and departure(trial) <= departure(safest) + alike
    ]
    return [*chosen, min(simpler, key=changes)] if simpler else chosen

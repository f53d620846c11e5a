"""The Pareto front of a speed search, on which differences within noise are ties."""

import math
from collections.abc import Mapping, Sequence

from autotune.analysis.measuring_findings import repeat_noise
from autotune.analysis.trials import Trial, combined_metrics
from autotune.records.measurements import RATE
from autotune.stats.pareto import dominates, scores

# Two readings tie within this factor, plus the metric's amount.
TIE_FACTOR = 1.15
TIE_AMOUNTS = {"cpu_cores": 0.05, "ram_gib": 0.05, "gpu_util_pct": 2.0, "gpu_util_peak_pct": 2.0}
# Two speeds tie within this many deviations of their difference, but always within the first share
# and never beyond the second.
_DEVIATIONS, _SPEED_TIES = 1.0, (0.02, 0.15)


def front_of(trials: Sequence[Trial], axes: Mapping[str, str], picks: Sequence[Trial]) -> set[int]:
    """The trials' numbers. Of those that tie on every axis, a pick stays, or else the fastest.

    ``picks`` are in the order of their importance. The first is not lost to a tie in speed.
    """
    noise, places = repeat_noise(trials) or 0.0, [pick.number for pick in picks]
    calm = {t.number: [run for run in t.runs if not run.disturbance] for t in trials if t.eligible}
    if picks and calm.get(places[0]) == []:  # under steady load, the answer is all that is known
        calm[places[0]] = list(picks[0].runs)
    pool = [trial for trial in trials if calm.get(trial.number)]
    points = {
        t.number: scores(t.with_gpu_zeros(combined_metrics(calm[t.number], RATE)), axes)
        for t in pool
    }

    def is_as_good(trial: Trial, other: Trial) -> bool:
        spread = noise * math.sqrt(1 / len(calm[trial.number]) + 1 / len(calm[other.number]))
        speed_tie = min(max(_DEVIATIONS * spread, _SPEED_TIES[0]), _SPEED_TIES[1])
        for name, own, theirs in zip(axes, points[trial.number], points[other.number], strict=True):
            share = speed_tie if name == RATE else TIE_FACTOR - 1
            tie = share * min(abs(own), abs(theirs)) + TIE_AMOUNTS.get(name, 0.0)
            if own < theirs and theirs - own > tie:
                return False
        return True

    def beats(trial: Trial, other: Trial) -> bool:
        if other.number in places[:1]:
            return dominates(points[trial.number], points[other.number])
        return is_as_good(trial, other)

    pool.sort(key=lambda trial: points[trial.number], reverse=True)
    pool.sort(key=lambda t: places.index(t.number) if t.number in places else len(places))
    kept: list[Trial] = []
    for trial in pool:
        if not any(is_as_good(other, trial) for other in kept):
            kept = [other for other in kept if not beats(trial, other)] + [trial]
    return {trial.number for trial in kept}

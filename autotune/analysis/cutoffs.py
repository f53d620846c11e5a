"""When the rest of a trial's run could no longer change anything."""

import math
from collections.abc import Iterator, Sequence

from autotune.analysis.pareto import front, scores
from autotune.analysis.trials import Trial
from autotune.records import PEAKS, RATE, Cutoff
from autotune.space.space import Space

# Of the speed of a trial on the front: over two deviations of a short run on a noisy machine,
# even if that trial was lucky.
_FAR_BEHIND = 0.5
# A stopped trial is measured in full after all, unless it stays below this share.
_STILL_BEHIND = 0.8
# Being better by less than this share on another objective does not make up for that.
_SAME_HARDWARE = 0.1
# A short run's figure surely breaks a bound if it lies this factor beyond it.
_SURELY = 1.25


def cutoffs(
    space: Space, trials: Sequence[Trial], baseline: Trial, node: str
) -> tuple[Cutoff, ...]:
    # A node that has slowed down is held to a lower bar, and one that is fast to no higher.
    here = [run.metrics[RATE] for run in baseline.explored if run.node == node]
    pace = min(here[-1] / baseline.looked[RATE], 1.0) if here else 1.0
    share = _FAR_BEHIND * pace
    return (*_infeasible(space, baseline, share), *_behind(space, trials, share))


def stopped_in_vain(space: Space, trials: Sequence[Trial]) -> list[Trial]:
    """Those that would count now, since the request was edited or their betters have failed."""
    stopped = [t for t in trials if t.why_stopped and t.feasible and not t.is_baseline]
    behind = list(_behind(space, trials, _STILL_BEHIND)) if stopped else []
    hopeful = [t for t in stopped if not any(cutoff.applies(t.looked) for cutoff in behind)]
    return sorted(hopeful, key=lambda trial: -trial.looked[RATE])


def _infeasible(space: Space, baseline: Trial, slow_share: float) -> Iterator[Cutoff]:
    request = space.request
    bounded = [("the limit on", name, 1.0, bounds) for name, bounds in request.limits.items()]
    if not space.built_in:  # whose guard is exact, and applied before launch
        bounded += [
            ("the guard on", name, baseline.metrics[name], bounds)
            for name, bounds in request.guard.items()
            if baseline.metrics.get(name)
        ]
    for kind, name, unit, bounds in bounded:
        reason = f"it breaks {kind} {name}"
        margin = 1 / slow_share if name == RATE else _SURELY  # speed is by far the noisiest
        if bounds.max is not None:
            bound = math.nextafter(margin * unit * bounds.max, math.inf)
            yield Cutoff(reason, at_least={name: bound})
        if bounds.min and name not in PEAKS:  # a peak may yet come
            yield Cutoff(reason, at_most={name: unit * bounds.min / margin})


def _behind(space: Space, trials: Sequence[Trial], share: float) -> Iterator[Cutoff]:
    objectives = space.objectives
    if objectives.get(RATE) != "max":
        return
    eligible = [trial for trial in trials if trial.eligible]
    leading = [eligible[i] for i in front([scores(t.looked, objectives) for t in eligible])]
    for trial in sorted(leading, key=lambda trial: -trial.looked[RATE]):
        own = {name: trial.looked.get(name, 0.0) for name in objectives}
        at_most = {n: own[n] * (1 + _SAME_HARDWARE) for n in own if objectives[n] == "max"}
        at_least = {n: own[n] * (1 - _SAME_HARDWARE) for n in own if objectives[n] == "min"}
        name = "the baseline" if trial.is_baseline else trial.name
        yield Cutoff(f"far behind {name}", at_most | {RATE: share * own[RATE]}, at_least)

"""Early stops: the bounds beyond which the rest of a trial's run could not change the result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotune.analysis.trials import Trial
from autotune.records.measurements import PEAKS, RATE
from autotune.runner.tasks import Cutoff
from autotune.space.experiment import Experiment
from autotune.space.objectives import SPEED
from autotune.stats.pareto import front, scores
from autotune.tuning.moves import SAME_FACTOR, with_same_training

# A trial is stopped if its score is at most this share of that of a trial on the front. The gap is
# over two deviations of a short run on a noisy machine, even if the other trial was lucky.
_FAR_BEHIND = 0.5
# A stopped trial is measured in full after all, unless it stays below this share.
_STILL_BEHIND = 0.8
# Being better by less than this share on another objective does not make up for that.
_SAME_HARDWARE = 0.1
# A short run's figure surely breaks a bound if it lies this factor beyond it.
_BREACH_FACTOR = 1.25


def cutoffs_for(
    experiment: Experiment, trials: Sequence[Trial], baseline: Trial, node: str
) -> tuple[Cutoff, ...]:
    # The bar is lowered for a node that has slowed down, but is never raised for a fast one.
    here = [baseline.objective.score(run.metrics) for run in baseline.explored if run.node == node]
    share = _FAR_BEHIND * (min(here[-1] / baseline.explored_score, 1.0) if here else 1.0)
    behind = list(_behind(experiment, trials, share))
    if same := with_same_training(trials):  # such a trial is measured only against its like
        others = [bound for cutoff in behind for bound in _if_training_differs(cutoff, baseline)]
        behind = [*_behind(experiment, same, share), *others]
    return (*_infeasible(experiment, baseline, share), *behind)


def worth_a_full_run(experiment: Experiment, trials: Sequence[Trial]) -> list[Trial]:
    """Stopped trials that matter after all, since the request was edited or better ones failed."""
    stopped = [t for t in trials if t.why_stopped and t.feasible and not t.is_baseline]
    behind = list(_behind(experiment, trials, _STILL_BEHIND)) if stopped else []
    hopeful = [t for t in stopped if not any(c.applies(t.explored_metrics) for c in behind)]
    return sorted(hopeful, key=lambda trial: -trial.explored_score)


def _if_training_differs(cutoff: Cutoff, baseline: Trial) -> Iterator[Cutoff]:
    for name, usual in baseline.ratios.items():
        yield replace(cutoff, at_most=cutoff.at_most | {name: usual / SAME_FACTOR})
        yield replace(cutoff, at_least=cutoff.at_least | {name: usual * SAME_FACTOR})


def _infeasible(experiment: Experiment, baseline: Trial, slow_share: float) -> Iterator[Cutoff]:
    request = experiment.request
    bounded = [("the limit on", name, 1.0, bounds) for name, bounds in request.limits.items()]
    for name, bounds in request.guard.items():
        # The guard on an exact ratio was applied before the launch.
        if name not in experiment.space.exact_ratios and baseline.metrics.get(name):
            bounded.append(("the guard on", name, baseline.metrics[name], bounds))
    for kind, name, unit, bounds in bounded:
        reason = f"it breaks {kind} {name}"
        margin = 1 / slow_share if name == RATE else _BREACH_FACTOR  # speed is by far the noisiest
        if bounds.max is not None:
            bound = math.nextafter(margin * unit * bounds.max, math.inf)
            yield Cutoff(reason, at_least={name: bound})
        if bounds.min and name not in PEAKS:  # a higher peak may yet come
            yield Cutoff(reason, at_most={name: unit * bounds.min / margin})


def _behind(experiment: Experiment, trials: Sequence[Trial], share: float) -> Iterator[Cutoff]:
    """For each trial on the front, the region that it dominates by a wide margin."""
    objective, axes = SPEED, experiment.front_objectives
    if axes.get(objective.metric) != objective.direction:
        return
    eligible = [trial for trial in trials if trial.eligible]
    known = [trial.with_gpu_zeros(trial.explored_metrics) for trial in eligible]
    leading = sorted(front([scores(metrics, axes) for metrics in known]))
    margins = {"max": 1 + _SAME_HARDWARE, "min": 1 - _SAME_HARDWARE}
    measured = {
        name: way for name, way in axes.items() if any(name in figures for figures in known)
    }
    for index in sorted(leading, key=lambda index: -eligible[index].explored_score):
        trial, metrics = eligible[index], known[index]
        if measured.keys() - metrics.keys():  # another trial may beat it on the unknown objective
            continue
        bounds = {name: metrics[name] * margins[way] for name, way in measured.items()}
        bounds = objective.with_score(bounds, share * trial.explored_score)
        yield Cutoff(
            f"far behind {'the baseline' if trial.is_baseline else trial.name}",
            at_most={name: bound for name, bound in bounds.items() if axes[name] == "max"},
            at_least={name: bound for name, bound in bounds.items() if axes[name] == "min"},
        )

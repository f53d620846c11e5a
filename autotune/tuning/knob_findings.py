"""Findings about knobs that do nothing, ranges that end too soon, and hardware that is wasted."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from autotune.analysis.finding import Finding, in_most
from autotune.analysis.measuring_findings import run_noise
from autotune.analysis.trials import Trial
from autotune.diagnose.findings.hardware import Comparison, HardwareUse
from autotune.records.measurements import TRAINING_RATIOS, Machine
from autotune.records.text import figure, literal, percent, sentences, times
from autotune.space.experiment import Experiment
from autotune.space.space import Space
from autotune.space.values import identity, in_order, is_number
from autotune.stats.intervals import Floats

# Where no trials match, each count is represented by its fastest trial, if it has this many.
_LEAST_TRIALS = 3
# Trials are compared only if their log drift was within this of the usual.
_MAX_DRIFT = 0.1


def matched_groups(trials: Iterable[Trial], alike_in: Sequence[str]) -> list[list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(identity([trial.config.get(name) for name in alike_in]), []).append(trial)
    return list(groups.values())


def among_trials(
    space: Space,
    trials: Sequence[Trial],
    baseline: Trial,
    knob: str,
    find: Callable[[Comparison], Iterable[Finding]],
) -> Iterator[Finding]:
    """What more than half of the comparisons show, in the figures of the first that does."""
    comparisons = _comparisons(space, trials, baseline, knob) if knob in space.knobs else []
    return (found[0] for found in in_most([find(compared) for compared in comparisons]))


def _comparisons(
    space: Space, trials: Sequence[Trial], baseline: Trial, knob: str
) -> list[Comparison]:
    """Compares the baseline's count with lower ones, in trials that match in all other knobs."""
    count = baseline.config[knob]
    pool = [
        t for t in trials if t.runs and not (t.exclusion or t.is_stale) and t.config[knob] <= count
    ]
    in_full = [trial for trial in pool if not trial.why_stopped]  # long enough to show a tie
    in_full.sort(key=lambda trial: (not trial.is_baseline, -trial.rate))
    of_others = []
    for matched in matched_groups(in_full, [name for name in space.knobs if name != knob]):
        if compared := _compared(matched, knob, count, "alike in all else"):
            if matched[0].is_baseline:
                return [compared]
            of_others.append(compared)
    if of_others:
        return of_others
    by_count = matched_groups(filter(_keeps_guard, pool), [knob])
    tops = [
        max(group, key=lambda trial: trial.rate)
        for group in by_count
        if len(group) >= _LEAST_TRIALS
    ]
    compared = _compared(tops, knob, count, "the fastest of each kind")
    return [compared] if compared else []


def _keeps_guard(trial: Trial) -> bool:
    return not any(c.excess > 0 and c.name.startswith("guard") for c in trial.constraints)


def _compared(trials: Sequence[Trial], knob: str, count: int, how: str) -> Comparison | None:
    ordered = sorted(trials, key=lambda trial: trial.config[knob])
    if len(ordered) < 2 or ordered[-1].config[knob] != count:
        return None
    drifts = [trial.drift for trial in ordered if not trial.confirmed] or [0.0]
    if max(map(abs, drifts)) > _MAX_DRIFT:  # the drift could explain any difference
        return None
    *fewer, more = (
        HardwareUse(t.config[knob], t.rate, t.metrics, t.runs[-1].threads) for t in ordered
    )
    numbers = ", ".join(
        f"{t.number} (stopped early)" if t.why_stopped else str(t.number) for t in ordered
    )
    subject = "The baseline" if ordered[-1].is_baseline else f"Trial {ordered[-1].number}"
    return Comparison(more, fewer, f"trials {numbers}: {how}", subject)


# A knob has no effect if the trials rule out one of this size, at 95% on each side.
NO_EFFECT_SHARE = 0.1
_LEAST_FREEDOM = 2
_LEAST_NOISE = 0.01  # below this, runs agree by luck
_SIDE_METRICS = (*TRAINING_RATIOS, "cpu_cores", "ram_gib", "gpu_memory_gib", "policy_lag")
# Values below these are treated as equal, since they differ only by noise.
_SIDE_FLOOR = {"cpu_cores": 0.5, "ram_gib": 0.5, "gpu_memory_gib": 0.5, "policy_lag": 1.0}
_MAX_LEVELS = 6  # of a knob in the fit; more values are put into this many groups
_MAX_TRIALS = 200
_SAME_BATCH_SHARE = 0.05
# A wider range is suggested only if its last step gained this much, and twice the noise.
EDGE_GAIN = 1.1


def no_effect(space: Space, trials: Sequence[Trial]) -> Iterator[Finding]:
    pool = [t for t in trials if t.runs and not (t.exclusion or t.is_stale)][:_MAX_TRIALS]
    known = [space.declared_ratios(t.config) | t.with_gpu_zeros(t.metrics) for t in pool]
    for knob in space.knobs:
        values = in_order([trial.config[knob] for trial in pool])
        if len(values) < 2:
            continue
        tried = f"{literal(values[0])} to {literal(values[-1])}"
        if batch := _ignored_batch(pool, knob):
            yield Finding(
                "no_effect",
                f"{knob} went from {tried}, but each update still had {figure(batch)} samples: "
                "the trainer ignores it. Check that it reaches the setting that you mean.",
                {"knob": knob, "samples_per_update": batch},
            )
        elif (bound := _effect_bound(space, pool, known, knob)) is not None:
            yield Finding(
                "no_effect",
                f"{knob} ({tried}) changes the speed by {percent(bound)} at most, over "
                f"{len(pool)} trials. {_side_effects(pool)} Drop it from the space. If it should "
                "change the speed, check that the trainer reads it.",
                {"knob": knob, "max_speed_change": bound, "trials": len(pool)},
            )


def _side_effects(pool: Sequence[Trial]) -> str:
    """Says of each other metric that a knob leaves it alone only if every trial measured it."""
    measured = [name for name in _SIDE_METRICS if all(name in trial.metrics for trial in pool)]
    unknown = [ratio for ratio in TRAINING_RATIOS if ratio not in measured]
    same = f"It has no clear effect on {', '.join(measured)}." if measured else ""
    if not unknown:
        return sentences(same, "Its effect on learning was not measured.")
    return sentences(same, f"Its effect on {', '.join(unknown)} and learning was not measured.")


def _ignored_batch(pool: Sequence[Trial], knob: str) -> float | None:
    """The batch size of every trial, if a knob with "batch" in its name failed to change it."""
    if "batch" not in knob.lower() or not all(is_number(t.config[knob]) for t in pool):
        return None
    if not all(trial.metrics.get(ratio) for trial in pool for ratio in TRAINING_RATIOS):
        return None
    batches = [t.metrics["samples_per_step"] / t.metrics["updates_per_step"] for t in pool]
    values = [trial.config[knob] for trial in pool]
    is_constant = max(batches) <= (1 + _SAME_BATCH_SHARE) * min(batches)
    is_a_value = any(math.isclose(v, batches[0], rel_tol=_SAME_BATCH_SHARE) for v in values)
    # A knob such as train_batch_size sets the count of updates, and leaves the minibatch alone.
    for group in matched_groups(pool, [name for name in pool[0].config if name != knob]):
        updates = [trial.metrics["updates_per_step"] for trial in group]
        if max(updates) > (1 + NO_EFFECT_SHARE) * min(updates):
            return None
    spans = max(values) >= 2 * min(values)
    return batches[0] if is_constant and is_a_value and spans else None


def _effect_bound(
    space: Space, pool: Sequence[Trial], known: Sequence[dict[str, float]], knob: str
) -> float | None:
    """The most that it can change the speed, if that is little and no ``known`` metric changes.

    The other knobs are allowed for in two ways: exactly, among trials that differ in this one
    alone; and as effects that multiply, whose misfit then counts as noise.
    """
    others = [name for name in space.knobs if name != knob]
    groups = [{trial.number for trial in group} for group in matched_groups(pool, others)]
    matched = np.array([[trial.number in group for group in groups] for trial in pool], float)
    additive = np.hstack([np.ones((len(pool), 1)), *(_levels(pool, name) for name in others)])
    knob_levels = _levels(pool, knob)[:, 1:]
    logs = np.log([trial.rate for trial in pool])
    sides = [
        np.log([max(metrics[name], _SIDE_FLOOR.get(name, 1e-9)) for metrics in known])
        for name in _SIDE_METRICS
        if all(name in metrics for metrics in known)
    ]
    for rest in (matched, additive):
        # What the other knobs cannot explain, of this knob's values and of each metric.
        x, *ys = (
            m - rest @ np.linalg.lstsq(rest, m, rcond=None)[0] for m in (knob_levels, logs, *sides)
        )
        if np.linalg.matrix_rank(x, tol=1e-6) < knob_levels.shape[1]:
            continue
        freedom = len(pool) - np.linalg.matrix_rank(rest) - knob_levels.shape[1]
        bound = _largest_difference(x, ys[0], int(freedom), pool)
        moved = [np.ptp([0, *np.linalg.lstsq(x, y, rcond=None)[0]]) for y in ys[1:]]
        if max([bound, *moved]) <= math.log1p(NO_EFFECT_SHARE):
            return math.expm1(bound)
    return None


def _largest_difference(x: Floats, y: Floats, freedom: int, pool: Sequence[Trial]) -> float:
    """An upper bound on the difference between any two of the knob's values."""
    effects = np.linalg.lstsq(x, y, rcond=None)[0]
    squares = float(np.sum((y - x @ effects) ** 2))
    misfit = squares / freedom if freedom else 0.0
    noise, repeats = run_noise(pool)
    freedom += repeats
    if freedom < _LEAST_FREEDOM:
        return math.inf
    # Repeats show the runs' noise alone, and must not dilute the misfit of the model.
    variance = max((squares + repeats * noise**2) / freedom, misfit, _LEAST_NOISE**2)
    covariance = np.pad(np.linalg.inv(x.T @ x), (1, 0)) * variance
    spread, levels = np.diag(covariance), np.concatenate([[0], effects])
    errors = np.sqrt(np.maximum(spread[:, None] + spread - 2 * covariance, 0))
    return float(np.max(levels[:, None] - levels + stdtrit(freedom, 0.95) * errors))


def _levels(pool: Sequence[Trial], knob: str) -> Floats:
    """A column for each value, or each group of neighbouring values."""
    values = in_order([trial.config[knob] for trial in pool])
    count = min(len(values), _MAX_LEVELS) if all(map(is_number, values)) else len(values)
    level = {identity(value): n * count // len(values) for n, value in enumerate(values)}
    return np.eye(count)[[level[identity(trial.config[knob])] for trial in pool]]


def at_edge_of_space(
    experiment: Experiment, trials: Sequence[Trial], best: Trial
) -> Iterator[Finding]:
    space, least_gain = experiment.space, max(EDGE_GAIN, math.exp(2 * run_noise(trials)[0]))
    for knob, values in space.knobs.items():
        beyond = _next_value(experiment.machine, knob, values, best.config[knob])
        if beyond is None or space.broken_condition({**best.config, knob: beyond}):
            continue
        inner = values[-2] if beyond > values[-1] else values[1]
        rivals = [t for t in trials if t.feasible and not t.is_stale and t.config[knob] == inner]
        others = [name for name in space.knobs if name != knob]
        matched = [t for t in rivals if all(t.config[name] == best.config[name] for name in others)]
        if not matched and len(rivals) < 2:
            continue
        rival = max(matched or rivals, key=lambda trial: trial.rate)
        gain = best.rate / rival.rate
        if gain >= least_gain and not _next_step_breaks(rival, best):
            kind = "which is alike in all else" if matched else f"the fastest of {len(rivals)}"
            kind += ", in a run that was stopped early" if rival.why_stopped else ""
            yield Finding(
                "at_edge_of_space",
                f"The fastest config has {knob} {best.config[knob]}, where its range ends, and is "
                f"{times(gain)} as fast as trial {rival.number} at {inner}, {kind}. Add {beyond:g} "
                "to the space and search again.",
                {"knob": knob, "last_step_gain": gain, "next_value": beyond},
            )


def _next_step_breaks(rival: Trial, best: Trial) -> bool:
    """True if another step of the size from ``rival`` to ``best`` would break a constraint."""
    before = {constraint.name: constraint.excess for constraint in rival.constraints}
    return any(2 * c.excess - before.get(c.name, c.excess) > 0 for c in best.constraints)


def _next_value(machine: Machine, knob: str, values: Sequence[Any], chosen: Any) -> float | None:
    """One more step past the end of a range, if ``chosen`` is at that end and there can be one."""
    if len(values) < 2 or not all(map(is_number, values)) or chosen not in (values[0], values[-1]):
        return None
    inner = values[-2] if chosen == values[-1] else values[1]
    beyond = chosen * chosen / inner if min(chosen, inner) > 0 else 2 * chosen - inner
    if all(isinstance(value, int) for value in values):
        beyond = round(beyond) if beyond >= 1 else 0
    most = {"num_threads": machine.cores, "num_gpus": len(machine.gpus)}
    beyond = min(beyond, max(most.get(knob, beyond), chosen))
    return beyond if beyond > 0 and beyond != chosen else None

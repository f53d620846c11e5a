"""Which trials are on the Pareto front, which are worth confirming, and which are picks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from autotune.agent.overrides.known import SPEED_UP, speedup_names
from autotune.agent.speedups import KEPT_MEMORY
from autotune.analysis.measuring_findings import repeat_noise
from autotune.analysis.trials import Trial, baseline_of, combined_metrics
from autotune.discover.quantities import training_of
from autotune.records.measurements import RATE
from autotune.space.experiment import Experiment
from autotune.stats.intervals import Speedup
from autotune.stats.pareto import dominates, scores
from autotune.store.run import Run
from autotune.tuning.moves import with_same_computation, with_same_training
from autotune.tuning.race import ranked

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
    runs = [run for trial in trials for run in trial.runs]
    # A load that most runs met is the machine's normal state, as on a GPU that drives a desktop.
    is_steady = 2 * sum(bool(run.disturbance) for run in runs) >= len(runs)
    calm = {
        trial.number: [run for run in trial.runs if is_steady or not run.disturbance]
        or (list(trial.runs) if trial.number in places else [])
        for trial in trials
        if trial.eligible
    }
    pool = [trial for trial in trials if calm.get(trial.number)]
    points = {
        t.number: scores(t.with_gpu_zeros(combined_metrics(calm[t.number], RATE)), axes)
        for t in pool
    }

    def is_as_good(trial: Trial, other: Trial) -> bool:
        spread = noise * math.sqrt(1 / len(calm[trial.number]) + 1 / len(calm[other.number]))
        speed_tie = min(max(_DEVIATIONS * spread, _SPEED_TIES[0]), _SPEED_TIES[1])
        for name, score, theirs in zip(
            axes, points[trial.number], points[other.number], strict=True
        ):
            share = speed_tie if name == RATE else TIE_FACTOR - 1
            tie = share * min(abs(score), abs(theirs)) + TIE_AMOUNTS.get(name, 0.0)
            if score < theirs and theirs - score > tie:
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


BASELINE, TO_TARGET, SAME_RETURN = "baseline", "fastest_to_target", "same_return"
SAME_TRAINING, SAME_COMPUTATION = "same_training", "same_computation"

EFFICIENT_SHARE = 0.95  # of the best score
# An efficient pick "matches" the baseline only if the rounds rule out a loss beyond this.
_MATCH_LOW = 0.85
# Where no race has told them apart, a runner-up this close may be the real winner.
_RUNNER_UP_SHARE = 0.9
# If the finalists turn out this much slower than another trial looked, it is confirmed too.
_PROMOTION_FACTOR, _MAX_PROMOTIONS = 1.25, 3
# "Clearly less hardware" is at most this share, and at least this many cores or GiB less.
_LESS_SHARE, _LESS_AMOUNT = 0.75, 0.25
_LEAST_TIMED_SAVING = 0.05  # of the time; a smaller one must show in rounds of runs
_NOISE_FACTOR = 1.5  # two short runs of one config seldom differ by more
_HARDWARE = ("cpu_cores", "ram_gib")

_Figures = Callable[[Trial], Mapping[str, float]]


def finalists(trials: Sequence[Trial], new_from: float = math.inf) -> list[Trial]:
    """The would-be picks other than the baseline, the most important first.

    They are chosen on exploration, so confirming them does not change the choice, unless one of
    them fails, is not feasible, or falls far short of its first runs. The trials from the
    number ``new_from`` on have been added since the last confirmation.
    """
    pool = ranked(trials)
    rivals = [trial for trial in pool if not trial.is_baseline]
    if not rivals:
        return []
    first, *rest = rivals
    chosen = [first, *_picks(pool, pool[0], lambda trial: trial.explored_metrics).values()]
    if len(pool[0].explored) < 2:
        bar = _RUNNER_UP_SHARE * pool[0].explored_score
        chosen += [trial for trial in rest[:1] if trial.explored_score >= bar]
    by_number = {trial.number: trial for trial in chosen if not trial.is_baseline}
    baseline = next(trial for trial in trials if trial.is_baseline)
    # A stored trial does not reopen a confirmation that has ended.
    is_open = not all(finalist.confirmed for finalist in by_number.values())
    if (same := _rival_among(with_same_training(trials), pool)) and (
        same.rounds or is_open or same.number >= new_from
    ):
        by_number = {first.number: first, same.number: same} | by_number
    for trial in [trial for trial in rest if trial.number not in by_number][:_MAX_PROMOTIONS]:
        if not all(finalist.confirmed for finalist in by_number.values()):
            break
        top = max(t.score for t in (baseline, *by_number.values()) if t.feasible)
        # The machine may have slowed, so it must lead both as measured and against the baseline.
        drift = baseline.explored_score / baseline.score
        if trial.explored_score > _PROMOTION_FACTOR * top * max(drift, 1):
            by_number[trial.number] = trial
    return list(by_number.values())


def picks(experiment: Experiment, trials: Sequence[Trial], needs_rounds: bool) -> dict[str, Trial]:
    """The picks by name.

    With ``needs_rounds``, only confirmed trials can be picks once any rival has been confirmed.
    Otherwise the learning check has had the time, and the fastest trial may never be.
    """
    pool = ranked(trials)
    if pool and not (needs_rounds or pool[0].confirmed):
        chosen = _picks(pool, pool[0], lambda trial: trial.explored_metrics)
    else:
        chosen = _by_speed_and_hardware(trials, pool)
    kinds = {
        SAME_TRAINING: with_same_training(trials),
        SAME_COMPUTATION: with_same_computation(experiment, trials),
    }
    settled = {name: pick for name, alike in kinds.items() if (pick := _pick_among(alike, pool))}
    return {name: chosen[name] for name in list(chosen)[:1]} | settled | chosen


def same_computation_rival(experiment: Experiment, trials: Sequence[Trial]) -> Trial | None:
    return _rival_among(with_same_computation(experiment, trials), ranked(trials))


def timed_speedups(run: Run, trials: Sequence[Trial]) -> Trial | None:
    """The trial that only turns on the speed-ups, with the gain that discovery has timed.

    That gain is often less than the noise between runs, which can then only refute it. It does not
    hold where a GPU or a learner at its own pace may hide the time that a call saves.
    """
    space, template = run.experiment.space, run.experiment.request.overrides.get(SPEED_UP)
    shares: dict[str, float] = {}
    for discovery in run.discovery_runs:
        shares = training_of(discovery).shares | shares
    shares.pop(KEPT_MEMORY, None)
    baseline = baseline_of(trials)
    for trial in with_same_training(trials):
        changes = space.changes(trial.config)
        if [f"{{{name}}}" for name in changes] != [template] or trial.gpus or not trial.eligible:
            continue
        saved = sum(shares.get(name, 0.0) for name in speedup_names(*changes.values()))
        assert baseline
        most = trial.speedup.high if trial.speedup else _NOISE_FACTOR * trial.rate / baseline.rate
        if saved >= _LEAST_TIMED_SAVING and (1 - saved) * most >= 1:
            return replace(trial, speedup=Speedup(1 / (1 - saved), 0.0, math.inf, rounds=0))
    return None


def _rival_among(alike: Sequence[Trial], pool: Sequence[Trial]) -> Trial | None:
    """The leader among these, unless that is the baseline."""
    numbers = {trial.number for trial in alike}
    leader = next((trial for trial in pool if trial.number in numbers), None)
    return None if leader is None or leader.is_baseline else leader


def _pick_among(alike: Sequence[Trial], pool: Sequence[Trial]) -> Trial | None:
    """The baseline, unless another is surely faster. None while that has not been settled."""
    eligible = [trial for trial in alike if trial.eligible]
    baseline = next((trial for trial in eligible if trial.is_baseline), None)
    ratios = {
        trial.number: trial.speedup.ratio
        for trial in eligible
        if trial.speedup and (trial.speedup.is_gain or baseline is None)
    }
    if ratios:
        return max(eligible, key=lambda trial: ratios.get(trial.number, 0.0))
    rival = _rival_among(alike, pool)
    return baseline if rival is None or rival.confirmed else None


def _by_speed_and_hardware(trials: Sequence[Trial], pool: Sequence[Trial]) -> dict[str, Trial]:
    ratios = {trial.number: trial.speedup.ratio for trial in pool if trial.speedup}
    if not any(trial.confirmed and not trial.is_baseline for trial in pool):
        return _picks(pool, pool[0], lambda trial: trial.explored_metrics) if pool else {}
    # Ranked on the paired ratios, which the machine's drift between rounds does not touch.
    confirmed = [trial for trial in trials if trial.eligible and trial.confirmed]
    proven = [trial for trial in confirmed if trial.speedup and trial.speedup.is_gain]
    fastest = max(proven or confirmed, key=lambda trial: ratios[trial.number])
    return _picks(confirmed, fastest, lambda t: t.objective.with_score(t.metrics, ratios[t.number]))


def best_by_speed(chosen: Mapping[str, Trial], baseline: Trial, fastest_name: str) -> str | None:
    """Recommends the pick with that name, or the same speed on less hardware, or the baseline."""
    fastest, efficient = chosen.get(fastest_name), chosen.get("efficient")
    if not baseline.feasible:
        return fastest_name if fastest else None
    if fastest and fastest.speedup and fastest.speedup.is_gain:
        return fastest_name
    if efficient is None or (speedup := efficient.speedup) is None:
        return BASELINE
    matches = speedup.ratio >= EFFICIENT_SHARE and speedup.low >= _MATCH_LOW
    return "efficient" if matches and _clearly_leaner(efficient, baseline) else BASELINE


def _picks(pool: Sequence[Trial], fastest: Trial, figures: _Figures) -> dict[str, Trial]:
    def score(trial: Trial) -> float:
        return trial.objective.score(figures(trial))

    lean = [trial for trial in pool if score(trial) >= EFFICIENT_SHARE * score(fastest)]
    fewest_gpus = min(trial.gpus for trial in lean)
    lean = [trial for trial in lean if trial.gpus == fewest_gpus]
    for metric in _HARDWARE:
        used = [figures(trial).get(metric, math.inf) for trial in lean]  # unknown is not lean
        tie = TIE_FACTOR * min(used) + TIE_AMOUNTS[metric]
        lean = [trial for trial, amount in zip(lean, used, strict=True) if amount <= tie]
    chosen = {"fastest": fastest, "efficient": max(lean, key=score)}
    if on_gpu := [trial for trial in pool if "gpu_util_pct" in figures(trial)]:
        chosen["busiest_gpu"] = max(on_gpu, key=lambda t: (figures(t)["gpu_util_pct"], score(t)))
    return chosen


def _clearly_leaner(trial: Trial, baseline: Trial) -> bool:
    if trial.gpus != baseline.gpus:
        return trial.gpus < baseline.gpus
    for metric in _HARDWARE:
        used, theirs = trial.metrics.get(metric), baseline.metrics.get(metric)
        if used is None or theirs is None or used > TIE_FACTOR * theirs + TIE_AMOUNTS[metric]:
            return False
        if used <= min(_LESS_SHARE * theirs, theirs - _LESS_AMOUNT):
            return True
    return False

"""Finds trials that differ in one knob alone, and compares those that differ in their hardware."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from autotune.analysis.finding import Finding, in_most
from autotune.analysis.trials import Trial
from autotune.diagnose.findings.scaling import Comparison, HardwareUse
from autotune.space.space import Space
from autotune.space.values import identity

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
    tops = [max(own, key=lambda trial: trial.rate) for own in by_count if len(own) >= _LEAST_TRIALS]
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

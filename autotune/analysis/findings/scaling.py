"""Whether threads and GPUs earn their keep: the same trainer with more of them, and with fewer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from autotune.analysis.findings.finding import Finding, in_most
from autotune.analysis.trials import Trial
from autotune.records import RATE
from autotune.space.space import Space
from autotune.space.values import identity
from autotune.text import figure, times

# Hardware is wasted if the speed grows more slowly than this power of it: under 1.19x for twice
# as much, 1.68x for 8 times and 2.09x for 19 times.
WASTE_EXPONENT = 0.25
# Threads that take less than this many times the cores cost too little to speak of.
MANY_CORES_FACTOR = 1.4
# Single runs this close are a tie.
TIE_FACTOR = 1.05
# With no twin, each side's fastest trial stands for it, if it is the fastest of this many.
_LEAST_TRIALS = 3
# Trials are compared only if the log of their machine's pace was within this of the usual.
_SAME_PACE = 0.1


@dataclass(frozen=True)
class Side:
    count: int | None  # of GPUs or threads; None for as many as the trainer takes
    rate: float
    metrics: Mapping[str, float]
    threads: int  # of the whole tree, idle ones too


@dataclass(frozen=True)
class Comparison:
    more: Side
    fewer: list[Side]  # the fewest first
    basis: str  # which runs these are
    subject: str = "It"  # names the side with more, at the start of a sentence


def too_many_threads(compared: Comparison) -> Iterator[Finding]:
    more = compared.more
    cores = more.metrics.get("cpu_cores", 0.0)
    for side in compared.fewer:
        own = side.metrics.get("cpu_cores")
        factor = cores / max(own or cores, 1.0)
        if factor >= MANY_CORES_FACTOR and more.rate < side.rate * factor**WASTE_EXPONENT:
            yield Finding(
                "too_many_threads",
                f"{compared.subject} takes {figure(cores)} cores, in {more.threads} threads, for "
                f"{figure(more.rate)} env steps/s. With {side.count} compute thread(s) it takes "
                f"{figure(own)} cores for {figure(side.rate)} ({compared.basis}). Set "
                f"OMP_NUM_THREADS={side.count}, or num_threads in a space file. On a shared "
                "machine, limits: {cpu_cores: {max: N}} makes a search find the best config "
                "within N cores.",
            )
            return


def gpu_scaling(compared: Comparison) -> Iterator[Finding]:
    more, basis = compared.more, compared.basis
    count = more.count or 0
    on_gpu = [side for side in compared.fewer if side.count]
    enough = next(
        (s for s in on_gpu if s.count and more.rate < s.rate * (count / s.count) ** WASTE_EXPONENT),
        None,
    )
    if enough:
        samples, updates = (more.metrics.get(f"{name}_per_step") for name in ("samples", "updates"))
        batch = samples / updates if samples and updates else None
        share = f"A batch of {batch:.0f} is {batch / count:.3g} samples per GPU. " if batch else ""
        rates = ", ".join(f"{figure(s.rate)} on {s.count}" for s in (*on_gpu, more))
        yield Finding(
            "extra_gpus_wasted",
            f"{share}Env steps/s: {rates} ({basis}). So {count} GPUs are "
            f"{times(more.rate / enough.rate)} as fast as {enough.count}. Use {enough.count}, and "
            "give the other cards runs of their own.",
        )
    cpu = next((side for side in compared.fewer if side.count == 0), None)
    best = max((more, *on_gpu), key=lambda side: side.rate)
    if cpu and cpu.rate * TIE_FACTOR >= best.rate:
        evidence = (
            f"It ran at {figure(cpu.rate)} env steps/s on the CPU alone, and at "
            f"{figure(best.rate)} with {best.count} GPU(s) ({basis})."
        )
        advice = (
            "A small network's work takes longer to send to a card than to do. Set num_gpus to 0, "
            'or CUDA_VISIBLE_DEVICES="".'
        )
        if cpu.rate >= TIE_FACTOR * best.rate:
            yield Finding("cpu_faster", f"{evidence} {advice}")
        elif not enough:
            yield Finding("extra_gpus_wasted", f"{evidence} That is a tie. {advice}")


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
    """The baseline's count against lower ones: in its own twins, in others', or at its best."""
    count = baseline.config[knob]
    pool = [t for t in trials if t.runs and not t.exclusion and t.config[knob] <= count]
    groups: dict[str, list[Trial]] = {}
    for trial in sorted(pool, key=lambda trial: (not trial.is_baseline, -trial.metrics[RATE])):
        rest = {name: trial.config[name] for name in space.knobs if name != knob}
        if not trial.why_stopped:  # too short a run to show a tie
            groups.setdefault(identity(rest), []).append(trial)
    of_twins = []
    for twins in groups.values():
        if compared := _compared(twins, knob, count, "alike in all else"):
            if twins[0].is_baseline:
                return [compared]
            of_twins.append(compared)
    if of_twins:
        return of_twins
    by_count: dict[int, list[Trial]] = {}
    for trial in pool:
        if not any(c.excess > 0 and c.name.startswith("guard") for c in trial.constraints):
            by_count.setdefault(trial.config[knob], []).append(trial)
    tops = [
        max(own, key=lambda trial: trial.metrics[RATE])
        for own in by_count.values()
        if len(own) >= _LEAST_TRIALS
    ]
    compared = _compared(tops, knob, count, "the fastest of each kind")
    return [compared] if compared else []


def _compared(trials: Sequence[Trial], knob: str, count: int, how: str) -> Comparison | None:
    ordered = sorted(trials, key=lambda trial: trial.config[knob])
    if len(ordered) < 2 or ordered[-1].config[knob] != count:
        return None
    paces = [trial.pace for trial in ordered if not trial.confirmed] or [0.0]
    if max(map(abs, paces)) > _SAME_PACE:  # its node, or its moment, would explain a difference
        return None
    *fewer, more = (
        Side(t.config[knob], t.metrics[RATE], t.metrics, t.runs[-1].threads) for t in ordered
    )
    numbers = ", ".join(f"{t.number}{' (stopped early)' * bool(t.why_stopped)}" for t in ordered)
    subject = "The baseline" if ordered[-1].is_baseline else f"Trial {ordered[-1].number}"
    return Comparison(more, fewer, f"trials {numbers}: {how}", subject)

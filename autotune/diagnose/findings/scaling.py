"""Findings from the same trainer with more and fewer threads, GPUs or copies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from autotune.analysis.finding import Finding, Severity
from autotune.diagnose.phases import samples_per_update
from autotune.records.measurements import ProfileMeasurement
from autotune.records.text import figure, percent, plural, times

# Hardware is wasted if the speed grows more slowly than this power of it: under 1.19x for twice
# as much, 1.68x for 8 times and 2.09x for 19 times.
WASTE_EXPONENT = 0.25
# Threads that take less than this many times the cores cost too little to speak of.
MANY_CORES_FACTOR = 1.4
# They are a problem if fewer are this much faster, or if they waste this many cores.
_COSTLY_FACTOR, _COSTLY_CORES = 1.5, 3
# Single runs this close are a tie.
TIE_FACTOR = 1.05


@dataclass(frozen=True)
class HardwareUse:
    count: int  # of GPUs or threads
    rate: float
    metrics: Mapping[str, float]
    threads: int  # of all its processes, including idle threads


@dataclass(frozen=True)
class Comparison:
    more: HardwareUse
    fewer: list[HardwareUse]  # the fewest first
    basis: str  # which runs these are
    subject: str = "It"  # names the side with more, at the start of a sentence


def too_many_threads(compared: Comparison) -> Iterator[Finding]:
    more = compared.more
    cores = more.metrics.get("cpu_cores", 0.0)
    for side in compared.fewer:
        side_cores = side.metrics.get("cpu_cores")
        factor = cores / max(side_cores or cores, 1.0)
        if factor >= MANY_CORES_FACTOR and more.rate < side.rate * factor**WASTE_EXPONENT:
            speed = side.rate / more.rate
            is_costly = speed >= _COSTLY_FACTOR or cores - (side_cores or cores) >= _COSTLY_CORES
            yield Finding(
                "too_many_threads",
                f"{compared.subject} takes {figure(cores)} cores, in {more.threads} threads, for "
                f"{figure(more.rate)} env steps/s. With {plural(side.count, 'compute thread')} it "
                f"takes {figure(side_cores)} cores for {figure(side.rate)} ({compared.basis}). Set "
                f"OMP_NUM_THREADS={side.count}, or num_threads in a space file. On a shared "
                "machine, limits: {cpu_cores: {max: N}} makes a search find the best config "
                "within N cores.",
                {"cpu_cores": cores, "fewer_threads": side.count, "speed_with_fewer": speed}
                | {"possible_gain": max(speed, 1.0)},
                own_severity=None if is_costly else Severity.INFO,
            )
            return


def gpu_scaling(compared: Comparison) -> Iterator[Finding]:
    more, basis, count = compared.more, compared.basis, compared.more.count
    on_gpu = [side for side in compared.fewer if side.count]
    sufficient = (s for s in on_gpu if more.rate < s.rate * (count / s.count) ** WASTE_EXPONENT)
    if enough := next(sufficient, None):
        batch = samples_per_update(more.metrics)
        share = f"A batch of {batch:.0f} is {batch / count:.3g} samples per GPU. " if batch else ""
        rates = ", ".join(f"{figure(s.rate)} on {s.count}" for s in (*on_gpu, more))
        yield Finding(
            "extra_gpus_wasted",
            f"{share}Env steps/s: {rates} ({basis}). So {count} GPUs are "
            f"{times(more.rate / enough.rate)} as fast as {enough.count}. Use {enough.count}, and "
            "give the other GPUs runs of their own.",
            {"gpus": count, "enough_gpus": enough.count, "speedup": more.rate / enough.rate},
        )
    cpu = next((side for side in compared.fewer if side.count == 0), None)
    best = max((more, *on_gpu), key=lambda side: side.rate)
    if cpu and cpu.rate * TIE_FACTOR >= best.rate:
        facts = (
            f"It ran at {figure(cpu.rate)} env steps/s on the CPU alone, and at "
            f"{figure(best.rate)} with {plural(best.count, 'GPU')} ({basis})."
        )
        advice = (
            "A small network's work takes longer to send to a GPU than to do. Set num_gpus to 0, "
            'or CUDA_VISIBLE_DEVICES="".'
        )
        evidence = {"cpu_steps_per_sec": cpu.rate, "gpu_steps_per_sec": best.rate}
        if cpu.rate >= TIE_FACTOR * best.rate:
            yield Finding("cpu_faster", f"{facts} {advice}", evidence)
        elif not enough:
            yield Finding("extra_gpus_wasted", f"{facts} That is a tie. {advice}", evidence)


# Each copy must keep this share of its speed alone. At a half, two gain nothing over taking turns.
ROOM_SHARE = 0.7


def room_for_copies(
    runs: Mapping[int, ProfileMeasurement], memory_grows: bool
) -> Iterator[Finding]:
    """``runs`` are by the count of copies."""
    if len(runs) < 2 or not runs[1].ok:
        return
    alone = runs[1].rate
    shares = {count: run.rate / count / alone for count, run in runs.items() if run.ok}
    most = max(count for count, share in shares.items() if share >= ROOM_SHARE)

    def describe(count: int) -> str:
        run = runs[count]
        if not run.ok:
            return f"{count} copies failed ({run.status}): {run.reason.rstrip('.')}."
        memory = " and ".join(
            f"{figure(run.metrics[name])} GiB of {label}"
            for name, label in (("ram_gib", "RAM"), ("gpu_memory_gib", "GPU memory"))
            if name in run.metrics
        )
        total = run.rate
        return (
            f"{count} copies make {figure(total)} env steps/s together, {times(total / alone)} "
            f"one alone: {figure(total / count)} each, or {percent(shares[count])} of its speed"
            + (f", in {memory}." if memory else ".")
        )

    parts = [describe(count) for count in (most, most + 1) if count > 1 and count in runs]
    evidence = {"copies_that_fit": most, "copies_tried": max(runs), "speed_of_each": shares[most]}
    if most == 1:
        cores = runs[1].metrics.get("cpu_cores", 0.0)
        advice = f"One takes {figure(cores)} cores: with fewer threads, more may fit."
        parts.append(advice if cores >= 1.5 else "Run one at a time.")
        yield Finding("no_room_for_copies", " ".join(parts), evidence)
        return
    parts.append(f"Run {most} side by side" + (", or try more." if most == max(runs) else "."))
    if memory_grows:
        parts.append("Their RAM is still growing, so allow for that.")
    yield Finding("room_for_copies", " ".join(parts), evidence)

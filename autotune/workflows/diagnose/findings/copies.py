"""The finding about how many copies of a trainer fit on the machine at once."""

from collections.abc import Iterator, Mapping

from autotune.records import ProfileMeasurement
from autotune.text import figure, percent, times
from autotune.workflows.finding import Finding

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

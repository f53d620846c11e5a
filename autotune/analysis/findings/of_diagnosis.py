"""The findings of a diagnosis: from its main run, and from the short runs after it."""

from collections.abc import Iterator, Sequence

from autotune.analysis.findings.bottleneck import bottleneck, limiting_phase
from autotune.analysis.findings.cards import bursty_gpu, gpu_memory_reserved, gpu_unused, touched
from autotune.analysis.findings.copies import room_for_copies
from autotune.analysis.findings.course import course
from autotune.analysis.findings.finding import Finding
from autotune.analysis.findings.memory import memory_growth, ram_growth
from autotune.analysis.findings.scaling import Comparison, Side, gpu_scaling, too_many_threads
from autotune.analysis.follow_ups import (
    COPIES,
    LATE,
    NO_GPU,
    ONE_GPU,
    ONE_THREAD,
    UNRESERVED,
    describe,
)
from autotune.analysis.phases import OTHER, split
from autotune.analysis.stretches import (
    LEAST_SLICES,
    LEAST_TREND_SEC,
    quarters,
    rates_over_the_same_steps,
    steady,
)
from autotune.analysis.trials import Trial
from autotune.records import RATE, Config, Measurement
from autotune.space.space import Space
from autotune.text import duration, percent


def of_diagnosis(
    space: Space, baseline: Trial, follow_ups: Sequence[Measurement]
) -> Iterator[Finding]:
    main = baseline.runs[0]

    def run_of(variant: Config) -> Measurement | None:
        return next((run for run in follow_ups if run.variant == variant and run.ok), None)

    def if_learning(findings: Iterator[Finding]) -> Iterator[Finding]:
        doubt = " This holds only if learning had begun." * ("updates_per_step" not in main.metrics)
        return (Finding(finding.code, finding.message + doubt) for finding in findings)

    yield from if_learning(bottleneck(space, baseline, "The trainer"))
    yield from course(main, run_of({LATE: True}))
    yield from memory_growth(space, main)
    yield from if_learning(too_many_threads(_compared(main, None, {1: run_of(ONE_THREAD)})))
    yield from gpu_unused(space, main, of_all=True)
    fewer_gpus = {0: run_of(NO_GPU), 1: run_of(ONE_GPU)}
    yield from if_learning(gpu_scaling(_compared(main, len(touched(space, main)), fewer_gpus)))
    yield from bursty_gpu(main)
    yield from gpu_memory_reserved(space, main, run_of({UNRESERVED: True}))
    copies = {run.variant[COPIES]: run for run in follow_ups if COPIES in run.variant}
    yield from room_for_copies(copies, ram_growth(main) is not None)
    yield from _over_a_limit(baseline)
    yield from (Finding("measure_next", gap) for gap in _gaps(space, main, follow_ups))


def _compared(
    main: Measurement, count: int | None, runs: dict[int, Measurement | None]
) -> Comparison:
    """Each short run's rate is scaled to the main run's, by their ratio over the same steps."""
    rate, fewer = main.metrics[RATE], []
    for own_count, run in runs.items():
        if run and run.timeline and main.timeline:
            own, reference = rates_over_the_same_steps(run.timeline, main.timeline)
            fewer.append(Side(own_count, rate * own / reference, run.metrics, run.threads))
    return Comparison(
        Side(count, rate, main.metrics, main.threads), fewer, "one run each, step for step"
    )


def _over_a_limit(baseline: Trial) -> Iterator[Finding]:
    if baseline.reason:
        advice = "`autotune search` finds the fastest config within the limits."
        yield Finding("over_limit", f"The run breaks a {baseline.reason}. {advice}")


def _gaps(space: Space, main: Measurement, follow_ups: Sequence[Measurement]) -> Iterator[str]:
    line, shares = main.timeline, split([main])
    if "updates_per_step" not in main.metrics:
        how = "call meter.update(batch_size) after each"
        if space.request.command:
            how = "give progress a pattern for updates (the probe sees only torch's optimisers)"
        yield (
            f"No gradient update was seen in {duration(line.sec[-1] if line else 0)}. If the "
            "trainer was still filling its buffer, these figures are of that alone: raise --time. "
            f"Otherwise {how}."
        )
    if shares is None:
        how = "Use progress: auto, or time" if space.output_format else "Time"
        yield (
            f"No phase was timed, so what limits the speed is unknown. {how} the loop's parts "
            'with meter.phase("env"), "inference", "replay" and "learn".'
        )
    elif limiting_phase(shares) == OTHER:
        how = (
            "Profile it, as with py-spy." if main.by_probe else "Put more of it under meter.phase."
        )
        if shares.learner is None:
            yield f"{percent(shares.loop[OTHER])} of the time is in no timed phase. {how}"
        else:
            yield (
                f"The learner mostly waits, yet {percent(shares.loop[OTHER])} of the actors' time "
                "is in no timed phase. Look at what lies between them: queues, copies, weight "
                f"updates. {how}"
            )
    if line and not quarters(line):
        whole = steady(line)
        needed_sec = max(
            LEAST_TREND_SEC, whole.seconds * LEAST_SLICES / max(len(whole.slices()), 1)
        )
        yield (
            f"{duration(whole.seconds)} of steady training is too little to show a trend in speed "
            f"or RAM. Run with --time {2 * (needed_sec + line.sec[whole.first]):.0f}s, and give "
            "the trainer enough total steps for that."
        )
    for run in follow_ups:
        if not run.ok and run.variant.get(COPIES, 1) == 1:
            advice = "To compare, make that a knob in a space file." * (
                run.variant in (NO_GPU, ONE_GPU)
            )
            yield (
                f"The run with {describe(run.variant)} failed ({run.status}): "
                f"{run.reason.rstrip('.')}. See {run.log}. {advice}"
            ).strip()

"""The findings of a search, backed by its trials."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from autotune.analysis.findings.bottleneck import bottleneck
from autotune.analysis.findings.cards import bursty_gpu, gpu_memory_reserved, gpu_unused
from autotune.analysis.findings.course import course
from autotune.analysis.findings.finding import Finding, in_most
from autotune.analysis.findings.knobs import at_edge_of_space, no_effect
from autotune.analysis.findings.memory import memory_growth
from autotune.analysis.findings.noise import noisy_runs
from autotune.analysis.findings.scaling import among_trials, gpu_scaling, too_many_threads
from autotune.analysis.stretches import quarters
from autotune.analysis.trials import Trial
from autotune.records import Measurement
from autotune.space.space import Space

# The other findings about a run's course explain what a search never quotes.
_OF_THE_COURSE = ("slowing_down", "epsilon_falling")


def of_search(
    space: Space,
    trials: Sequence[Trial],
    baseline: Trial,
    best: Trial | None,
    fastest: Trial | None,
) -> Iterator[Finding]:
    """Those of single runs are about the baseline, and the recommendation where it differs."""

    def of_run(run: Measurement) -> Iterator[Finding]:
        yield from (finding for finding in course(run) if finding.code in _OF_THE_COURSE)
        yield from memory_growth(space, run)
        yield from gpu_unused(space, run)
        yield from bursty_gpu(run)
        yield from gpu_memory_reserved(space, run)

    told = [*bottleneck(space, baseline, "The baseline"), *_of_runs(baseline, "baseline", of_run)]
    yield from told
    if best and best is not baseline:
        name = "recommended config"
        own = (*bottleneck(space, best, f"The {name}"), *_of_runs(best, name, of_run))
        codes = {finding.code for finding in told} - {"memory_growth"}
        yield from (finding for finding in own if finding.code not in codes)
    yield from among_trials(space, trials, baseline, "num_threads", too_many_threads)
    yield from among_trials(space, trials, baseline, "num_gpus", gpu_scaling)
    yield from no_effect(space, trials)
    if fastest and fastest.confirmed:
        yield from at_edge_of_space(space, trials, fastest)
    yield from noisy_runs(trials)
    if best:
        yield from _growth_unseen(space, best)


def _growth_unseen(space: Space, best: Trial) -> Iterator[Finding]:
    """A built-in's speed trial runs on a full buffer, so it has nothing left to grow."""
    line = best.runs[-1].timeline
    if "ram_gib" in space.request.limits and not space.built_in and line and not quarters(line):
        yield Finding(
            "measure_next",
            "The trials were too short to show whether RAM keeps growing, as it does while a "
            "buffer fills, so the ram_gib limit may be passed later. `autotune diagnose` shows "
            "that, as does a search with measure.duration of 10s.",
        )


def _of_runs(
    trial: Trial, name: str, find: Callable[[Measurement], Iterable[Finding]]
) -> Iterator[Finding]:
    """What more than half of a trial's runs show, in the figures of the latest."""
    for found in in_most([find(run) for run in trial.runs]):
        basis = f"In {len(found)} of the {name}'s {len(trial.runs)} run(s)."
        yield Finding(found[-1].code, f"{basis} {found[-1].message}")

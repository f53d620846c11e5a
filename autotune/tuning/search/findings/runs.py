"""Collects a search's findings: of the baseline's and the pick's own runs, and of all trials."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.analysis.finding import Finding, in_most
from autotune.analysis.measuring_findings import noisy_runs, probe_failed
from autotune.analysis.trials import Trial
from autotune.diagnose.findings.bottleneck import Change, bottleneck, has_replay_threads
from autotune.diagnose.findings.gpus import bursty_gpu, gpu_memory_reserved, gpu_unused
from autotune.diagnose.findings.memory import memory_growth
from autotune.diagnose.findings.scaling import gpu_scaling, too_many_threads
from autotune.diagnose.findings.trend import may_count_episodes, trend
from autotune.diagnose.windows import quarters
from autotune.records.measurements import SpeedMeasurement
from autotune.records.text import plural
from autotune.space.experiment import Experiment
from autotune.tuning.search.analysis import SearchResult
from autotune.tuning.search.findings.comparisons import among_trials
from autotune.tuning.search.findings.knobs import at_edge_of_space, no_effect
from autotune.tuning.search.findings.refuted import (
    refuted_changes,
    refutes_edge,
    refutes_fewer,
    tried_changes,
)
from autotune.tuning.search.gpu_memory import gpu_memory_limit

# The other findings about a run's trend concern parts of the run that a search does not quote.
_TREND_CODES = ("slowing_down", "epsilon_falling")


def search_findings(result: SearchResult) -> Iterator[Finding]:
    experiment, trials = result.experiment, result.trials
    baseline, best = result.baseline, result.best
    yield from probe_failed([run for t in trials for run in ([t.failure] if t.failure else t.runs)])
    if baseline is None or not baseline.runs:
        return
    name = "recommended config"
    if best and best.rate_factor:  # only the trial that it was copied from has speed measurements
        best, name = trials[best.number], "unscaled config"
    of_baseline = list(_of_trial(result, baseline, "baseline"))
    yield from of_baseline
    if best and best is not baseline:
        told = {finding.code for finding in of_baseline} - {"memory_growth"}
        own = _of_trial(result, best, name)
        yield from (finding for finding in own if finding.code not in told)
    for knob, find in (("num_threads", too_many_threads), ("num_gpus", gpu_scaling)):
        is_void = knob == "num_gpus" and any(run.chose_gpus for t in trials for run in t.runs)
        if not is_void and not refutes_fewer(result, baseline, knob):
            yield from among_trials(experiment.space, trials, baseline, knob, find)
    yield from no_effect(experiment.space, trials)
    if (fastest := result.picks.get("fastest")) and fastest.confirmed:
        for finding in at_edge_of_space(experiment, trials, fastest):
            if not refutes_edge(result, fastest, str(finding.evidence["knob"])):
                yield finding
    yield from gpu_memory_limit(experiment, trials)
    yield from noisy_runs(trials)
    if best:
        yield from _growth_unseen(experiment, best)


def _of_trial(result: SearchResult, trial: Trial, name: str) -> Iterator[Finding]:
    """What more than half of the trial's runs show, with the figures of the latest."""
    experiment, refuted = result.experiment, refuted_changes(result, trial)
    tried, has_threads = tried_changes(result, trial), has_replay_threads(experiment)
    yield from bottleneck(experiment.machine, trial, f"The {name}", refuted, tried, has_threads)
    for found in in_most([_of_run(experiment, run, refuted) for run in trial.runs]):
        basis = f"In {len(found)} of the {name}'s {plural(len(trial.runs), 'run')}."
        yield replace(found[-1], message=f"{basis} {found[-1].message}")


def _of_run(
    experiment: Experiment, run: SpeedMeasurement, refuted: set[Change]
) -> Iterator[Finding]:
    trends = trend(run, by_bar=may_count_episodes(experiment))
    yield from (finding for finding in trends if finding.code in _TREND_CODES)
    yield from memory_growth(experiment, run)
    yield from gpu_unused(experiment, run)
    yield from bursty_gpu(run, suggests_more_envs=Change.MORE_ENVS not in refuted)
    yield from gpu_memory_reserved(experiment.machine, run)


def _growth_unseen(experiment: Experiment, best: Trial) -> Iterator[Finding]:
    last, may_grow = best.runs[-1], not experiment.target.fills_buffer_in_speed_trials
    is_too_short = last.timeline and not quarters(last.timeline)
    if "ram_gib" in experiment.request.limits and may_grow and is_too_short:
        yield Finding(
            "measure_next",
            "The trials were too short to show whether RAM keeps growing, as it does while a "
            "buffer fills, so the ram_gib limit may be passed later. `autotune diagnose` shows "
            "that, as does a search with measure.duration of 10s.",
            {"measured_sec": last.measured_sec},
        )

"""A result in words, the same in every output."""

from dataclasses import dataclass

from autotune.analysis.findings.search_state import UNFINISHED
from autotune.analysis.learning import Verdict
from autotune.analysis.outcome import Outcome
from autotune.analysis.picks import BASELINE, TO_TARGET
from autotune.analysis.trials import Trial
from autotune.records import RATE, Config, Measurement
from autotune.report.learning_words import run_words
from autotune.report.time_words import diagnosis_facts, diagnosis_headline
from autotune.text import figure, settings, text, times
from autotune.trainers.knobs import ATARI_STEP_FRAMES, is_atari

PICK_METRICS = (RATE, "gpu_util_pct", "cpu_cores", "ram_gib", "policy_lag")  # in a short table
METRIC_LABELS = {
    RATE: "env steps/s",
    "updates_per_step": "updates/step",
    "samples_per_step": "samples/step",
    "gpu_util_pct": "GPU %",
    "gpu_util_peak_pct": "GPU peak %",
    "gpu_memory_gib": "GPU GiB",
    "gpu_joules_per_kstep": "GPU J/kstep",
    "cpu_cores": "CPU cores",
    "ram_gib": "RAM GiB",
    "policy_lag": "policy lag",
}


@dataclass(frozen=True)
class Answer:
    headline: str
    detail: str
    changes: dict[str, tuple[str, str]]  # from, to


def answer(outcome: Outcome) -> Answer:
    baseline, best = outcome.baseline, outcome.best
    nothing = "Nothing to diagnose" if outcome.is_diagnosis else "Nothing to recommend"
    if baseline is None:
        return Answer(f"{nothing} yet", "The baseline has not been measured.", {})
    if baseline.failure:
        return Answer(nothing, f"The baseline failed: {baseline.reason}", {})
    if outcome.is_diagnosis:
        slows = any(finding.code == "slowing_down" for finding in outcome.findings)
        headline = diagnosis_headline(baseline, slows)
        return Answer(headline, diagnosis_facts(outcome, baseline), {})
    if outcome.best_pick in (None, BASELINE) and (refusal := _learns_worse(outcome)):
        return refusal
    unfinished = any(finding.code == UNFINISHED for finding in outcome.findings)
    if unfinished and outcome.best_pick in (None, BASELINE):
        detail = (
            f"Nothing better than the baseline is confirmed after {len(outcome.trials)} trial(s)."
        )
        return Answer("Not finished", detail, {})
    if best is None:
        detail = f"No config met the limits. The baseline breaks a {baseline.reason}."
        return Answer("Nothing to recommend", detail, {})
    if outcome.best_pick == BASELINE:
        return _keep(outcome, baseline)
    changes = {name: (text(old), text(new)) for name, (old, new) in outcome.changes(best).items()}
    rates = f"{figure(best.metrics[RATE])} env steps/s, against {figure(baseline.metrics[RATE])}"
    if outcome.best_pick == TO_TARGET:
        return _sooner(outcome, best, changes)
    if best.speedup is None:
        detail = f"The baseline breaks a {baseline.reason}. Run the search again to confirm."
        return Answer("The fastest config within the limits, not confirmed yet", detail, changes)
    speedup = best.speedup
    detail = (
        f"{rates}: {times(speedup.ratio)} (95% interval {times(speedup.low)} to "
        f"{times(speedup.high)}), over {speedup.rounds} rounds of fresh runs."
    )
    if outcome.best_pick == "efficient":
        detail += f" It takes {_hardware(best)}, against {_hardware(baseline)}."
        return Answer("The same speed on less hardware", detail, changes)
    if baseline.feasible:
        return Answer(f"{times(speedup.ratio)} as fast as the baseline", detail, changes)
    detail += f" The baseline breaks a {baseline.reason}."
    return Answer("The fastest config within the limits", detail, changes)


def _learns_worse(outcome: Outcome) -> Answer | None:
    checked = outcome.verification
    worse = [arm for arm in checked.arms if checked.speaks_against(arm)] if checked else []
    if checked is None or not worse:
        return None
    names = ", ".join(str(arm.trial.number) for arm in worse)
    how = "learned" if all(arm.verdict is Verdict.WORSE for arm in worse) else "seem to learn"
    detail = f"Trial(s) {names} passed the search, but {how} worse than the baseline."
    if not checked.is_done:
        detail = f"So far, trial(s) {names} fell behind the baseline. Run verify again to finish."
        return Answer("Not finished", detail, {})
    return Answer("Keep what you have" if outcome.best else "Nothing to recommend", detail, {})


def _sooner(outcome: Outcome, best: Trial, changes: dict[str, tuple[str, str]]) -> Answer:
    checked = outcome.verification
    arm = checked.arm(best) if checked else None
    assert checked and arm and arm.ratio
    low, high = arm.ratio.estimate
    goal = f"a return of {figure(checked.target)}"
    headline = f"The soonest to {goal} within the limits"
    if high < 1:
        headline = f"{'' if low == high else 'At least '}{times(1 / high)} sooner to {goal}"
    if high < 1 <= arm.ratio.interval[1]:
        headline += ", but not beyond doubt"
    own, theirs = (a.median_of("seconds") for a in (arm, checked.baseline))
    detail = []
    if own and theirs:
        detail.append(
            f"{figure(own)} s in the median, against {figure(theirs)} s; the factor is the median "
            "over all pairs of runs."
        )
    if speedup := best.speedup:
        detail.append(
            f"Its env steps/s are {times(speedup.ratio)} the baseline's (95% interval "
            f"{times(speedup.low)} to {times(speedup.high)})."
        )
    if not checked.baseline.trial.feasible:
        detail.append(f"The baseline breaks a {checked.baseline.trial.reason}.")
    return Answer(headline, " ".join(detail), changes)


def _keep(outcome: Outcome, baseline: Trial) -> Answer:
    rivals = [trial for trial in outcome.trials if trial.feasible and not trial.is_baseline]
    proven = [trial.speedup for trial in rivals if trial.speedup]
    if rivals and not any(trial.eligible for trial in rivals):
        return Answer("Keep what you have", "Every other feasible trial was far slower.", {})
    if not proven:
        others = len(outcome.trials) > 1
        detail = "No other trial was feasible." if others else "No other config was measured."
        return Answer("Keep what you have", detail, {})
    top = max(proven, key=lambda speedup: speedup.ratio)
    detail = (
        f"Nothing beat the baseline's {figure(baseline.metrics[RATE])} env steps/s beyond noise. "
        f"The best finalist ran at {times(top.ratio)} (95% interval {times(top.low)} to "
        f"{times(top.high)})."
    )
    return Answer("Keep what you have", detail, {})


def frames_note(outcome: Outcome) -> str:
    """Papers on Atari quote frames, which are easily taken for steps."""
    trial = outcome.best or outcome.baseline
    env = outcome.space.settings(trial.config).get("env", "") if trial else ""
    if not (trial and trial.runs and is_atari(env)):
        return ""
    rate = trial.metrics[RATE]
    return (
        f"An env step is one agent step, of {ATARI_STEP_FRAMES} frames: {figure(rate)} env steps/s "
        f"are {figure(ATARI_STEP_FRAMES * rate)} frames/s."
    )


def _hardware(trial: Trial) -> str:
    cores, ram = figure(trial.metrics.get("cpu_cores")), figure(trial.metrics.get("ram_gib"))
    return f"{trial.gpus} GPU(s), {cores} cores and {ram} GiB"


def speedup_cell(trial: Trial) -> str:
    speedup = trial.speedup
    if trial.is_baseline:
        return ""
    if speedup is None:
        return "unconfirmed"
    return f"{times(speedup.ratio)} ({figure(speedup.low)} to {figure(speedup.high)})"


def state(trial: Trial) -> str:
    if trial.failure or (trial.feasible and trial.why_stopped):
        return trial.status.value
    return "feasible" if trial.feasible else "not feasible"


def named_trials(outcome: Outcome) -> list[tuple[list[str], Trial]]:
    """The baseline and the picks, each trial once, with all of its names."""
    names: dict[int, list[str]] = {}
    if outcome.baseline and outcome.baseline.runs:
        names[outcome.baseline.number] = [BASELINE]
    for name, trial in outcome.picks.items():
        names.setdefault(trial.number, []).append(name)
    return [(labels, outcome.trials[number]) for number, labels in names.items()]


def pick_metrics(outcome: Outcome) -> dict[str, str]:
    """The columns of the table of picks, with their labels."""
    trials = [trial for _, trial in named_trials(outcome)]
    return {n: METRIC_LABELS[n] for n in PICK_METRICS if any(n in t.metrics for t in trials)}


def measurement_line(
    label: str, shown: Config, measurement: Measurement, trial: Trial | None
) -> str:
    """A line of progress, with as much of its config as is ``shown``."""
    if measurement.learning:
        note = f"  ({measurement.disturbance})" if measurement.disturbance else ""
        return f"{label}: {run_words(measurement)}{note}"
    if measurement.ok:
        outcome = f"{figure(measurement.metrics[RATE])} steps/s"
        if "gpu_util_pct" in measurement.metrics:
            outcome += f", GPU {measurement.metrics['gpu_util_pct']:.0f}%"
    else:
        outcome = measurement.status.value
    reason = trial.note if trial and measurement.ok else measurement.reason
    place = measurement.node and f"on {measurement.node}"
    notes = "".join(f"  ({note})" for note in (reason, measurement.disturbance, place) if note)
    return f"{label + ':':<18} {outcome:>15}  {settings(shown)}".rstrip() + notes

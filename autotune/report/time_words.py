"""Where the time goes, and what a diagnosis measured, in words and rows."""

from dataclasses import dataclass

from autotune.analysis.findings.bottleneck import DOING, limiting_phase
from autotune.analysis.findings.cards import touched
from autotune.analysis.follow_ups import describe
from autotune.analysis.outcome import Outcome
from autotune.analysis.phases import LEARNING, OTHER, WAITING, most_gain, split
from autotune.analysis.trials import Trial
from autotune.records import RATE, Measurement
from autotune.text import duration, figure, percent, times

PHASE_COLUMNS = ("phase", "share", "without it, at most")
RUN_COLUMNS = ("run", "env steps/s", "per copy", "GPU %", "GPU GiB", "CPU cores", "RAM GiB")


@dataclass(frozen=True)
class PhaseRow:
    name: str
    share: float
    gain: float | None

    @property
    def cells(self) -> tuple[str, str, str]:
        return self.name, percent(self.share), times(self.gain) if self.gain else ""


def phase_rows(trial: Trial) -> list[PhaseRow]:
    """Of actors and a learner, only the side that limits them has gains, and each is its own."""
    shares = split(trial.runs)
    if shares is None:
        return []
    sides, held_up = {"": shares.loop}, None
    if shares.learner is not None:
        sides = {
            "actors: ": shares.loop,
            "learner: ": shares.learner if len(shares.learner) > 1 else {},
        }
        held_up = "actors: " if limiting_phase(shares) in LEARNING else "learner: "
    return [
        PhaseRow(
            side + name, share, None if name == WAITING or side == held_up else most_gain(share)
        )
        for side, own in sides.items()
        for name, share in own.items()
        if share >= 0.005 or name not in (OTHER, WAITING)
    ]


def diagnosis_headline(baseline: Trial, slows: bool) -> str:
    shares, rate = split(baseline.runs), f"{figure(baseline.metrics[RATE])} env steps/s"
    rate += " and falling" * slows
    if shares is None:
        return rate
    phase = limiting_phase(shares)
    if phase is None:
        return f"{rate}, with no one phase taking half of the time"
    return f"{rate}, limited by {DOING[phase]}"


def diagnosis_facts(outcome: Outcome, baseline: Trial) -> str:
    run, metrics, machine = baseline.runs[0], baseline.metrics, outcome.space.machine
    facts = [
        f"Over {duration(run.measured_sec)} of steady training it took "
        f"{figure(metrics.get('cpu_cores'))} of {machine.cores} cores and "
        f"{figure(metrics.get('ram_gib'))} GiB of RAM, in {run.processes} process(es) with "
        f"{run.threads} thread(s)."
    ]
    if updates := metrics.get("updates_per_step"):
        batch = metrics.get("samples_per_step", 0) / updates
        samples = f", of {batch:,.0f} samples each" if batch else ""
        facts.append(f"It made {figure(updates)} updates per env step{samples}.")
    if "policy_lag" in metrics:
        facts.append(f"Its actors' policy was {figure(metrics['policy_lag'])} updates behind.")
    if not machine.gpus:
        facts.append(f"No GPU was measured: {machine.no_gpu_reason}.")
    elif "gpu_util_pct" in metrics:
        memory = (
            f", and held {figure(metrics['gpu_memory_gib'])} GiB"
            if "gpu_memory_gib" in metrics
            else ""
        )
        facts.append(
            f"It used {len(touched(outcome.space, run))} of {len(machine.gpus)} GPU(s), at "
            f"{metrics['gpu_util_pct']:.0f}% with a peak of "
            f"{metrics['gpu_util_peak_pct']:.0f}%{memory}."
        )
    return " ".join(facts)


def run_rows(outcome: Outcome) -> list[tuple[str, ...]]:
    """A diagnosis's runs, under ``RUN_COLUMNS``. None if there was only the main one."""
    if not outcome.follow_ups or outcome.baseline is None:
        return []
    return [_run_row(run) for run in (*outcome.baseline.runs, *outcome.follow_ups)]


def _run_row(run: Measurement) -> tuple[str, ...]:
    rate = figure(run.metrics[RATE]) if run.ok else run.status.value
    low, high = (figure(end(run.copy_rates, default=None)) for end in (min, max))
    hardware = ("gpu_util_pct", "gpu_memory_gib", "cpu_cores", "ram_gib")
    each = low if low == high else f"{low} to {high}"
    return describe(run.variant), rate, each, *(figure(run.metrics.get(name)) for name in hardware)

"""What a search, a learning check and a diagnosis share: making a job, and telling of a failure."""

from dataclasses import asdict
from pathlib import Path

from autotune.records import Config, Job, Measurement, Stage
from autotune.store import Journal, Run, write_files
from autotune.text import plain_lines

_LOG_LINES_SHOWN = 15


def make_job(
    journal: Journal,
    config: Config,
    stage: Stage,
    round_: int,
    seed: int,
    label: str,
    speed_trial: bool = False,
) -> Job:
    """Also writes the files that the run is given. ``label`` goes into the name of its log."""
    run, space = journal.run, journal.run.space
    log, trial_dir = journal.next_places(label)
    invocation = space.invocation(config, seed, trial_dir, speed_trial)
    write_files(invocation)
    return Job(
        config=config,
        fixed=space.fixed,
        stage=stage,
        round=round_,
        seed=seed,
        invocation=invocation,
        gpus=space.gpus(config),
        timing=space.timing,
        expects_updates=expects_updates(run),
        longest_pause_sec=max((m.longest_pause_sec for m in run.measurements if m.ok), default=0),
        log=log,
        patterns=asdict(space.output_format) if space.output_format else None,
        scale=space.scale(config),
        speed_trial=speed_trial,
    )


def expects_updates(run: Run) -> bool | None:
    """None until a measurement has shown whether the trainer's updates can be seen."""
    good = [measurement for measurement in run.speed_runs if measurement.ok]
    if run.space.built_in or any("updates_per_step" in m.metrics for m in good):
        return True
    patterns = run.space.output_format
    return False if good or (patterns and not patterns.updates) else None


def runs_the_baseline(run: Run, node: str) -> bool:
    """Whether it worked there the last time. Until then no config is blamed for failing there."""
    here = (m for m in reversed(run.measurements) if m.node == node)
    return next((m.ok for m in here if run.space.is_baseline(m.config)), False)


def why_unfit(failure: Measurement) -> str:
    return f"the baseline failed there ({failure.reason.rstrip('.')}; see {failure.log})"


def describe_failure(measurement: Measurement, folder: Path) -> str:
    log = folder / measurement.log
    try:
        output = plain_lines(log.read_bytes())[2:]  # after the command and the config
    except OSError:
        output = []
    shown = "".join(f"\n  {line[:300]}" for line in output[-_LOG_LINES_SHOWN:])
    return (
        f"The baseline failed ({measurement.status}): {measurement.reason}"
        + (f"\nIts last lines:{shown}" if shown else "")
        + f"\nLog: {log}"
    )

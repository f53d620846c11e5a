"""Takes the baseline's learning curves from the user's own logs, where they fit the command."""

from collections.abc import Sequence
from pathlib import Path

from autotune.analysis.whole_run import run_steps
from autotune.records.measurements import Ending, LearningMeasurement, LearningResult, Stage, Status
from autotune.records.text import plural, sentences
from autotune.runner.executor import RunState
from autotune.store.baseline_logs import LoggedRun, noise_of
from autotune.tuning.goals import stop_rule

# The last episode of each env is not logged, and a script rounds its length to whole cycles.
_LEAST_SHARE, _MOST_SHARE = 0.85, 1.1


def import_logs(state: RunState, logs: Sequence[LoggedRun]) -> None:
    """Stores each as a learning run of the baseline. The comparison checks their early returns."""
    run = state.run
    steps = run_steps(run)
    longest = steps or max((log.steps for log in logs), default=0)

    def fits(log: LoggedRun) -> bool:
        return _LEAST_SHARE <= log.steps / max(longest, 1) <= _MOST_SHARE

    # A script that writes both kinds would have each of its runs counted twice. A monitor file is
    # the more exact, but may count an emulator's frames.
    of_monitors = any(fits(log) and log.training and not log.is_tensorboard for log in logs)
    if of_monitors or any(fits(log) and log.is_tensorboard for log in logs):
        logs = [log for log in logs if log.is_tensorboard != of_monitors]
    stored = {m.log for m in run.learning_runs if m.is_imported}
    new = [log for log in logs if str(Path(log.folder).resolve()) not in stored]
    if fitting := list(filter(fits, new)):
        for log in fitting:
            state.journal.append(_as_run(state, log))
        words = [f"The baseline's returns come from {plural(len(fitting), 'log')}."]
        if not steps:
            words.append("The script's length is unknown, so theirs was not checked.")
        if not any(log.training for log in fitting):
            words.append("They hold only evaluations, so a log of another task may go unnoticed.")
        state.listener.notice(sentences(*words))
    if others := [log for log in new if not fits(log)]:
        state.listener.notice(
            f"{plural(len(others), 'log')} of {len(new)} must be left out: the command runs for "
            f"{longest:,} env steps, but {others[0].folder} ends at {others[0].steps:,}."
        )


def _as_run(state: RunState, log: LoggedRun) -> LearningMeasurement:
    experiment = state.run.experiment
    rule = stop_rule(experiment, None, 0.0)
    curve, evaluations = log.training, log.evaluations
    if rule.returns == "evaluation":
        curve, evaluations = evaluations, ()
    seconds = max(point[0] for point in (*log.training, *log.evaluations))
    learning = LearningResult(
        rule,
        Ending.FINISHED,
        seconds=max(seconds, 0.001),
        steps=log.steps,
        episodes=len(curve),
        curve=curve,
        noise=noise_of(curve),
        evaluations=evaluations,
        evaluation_noise=noise_of(evaluations),
        lag_steps=log.lag_steps if rule.returns == "training" else 0,
        has_finished=True,
    )
    facts = experiment.space.baseline, Stage.TEST, 0, 0, Status.OK
    path = str(Path(log.folder).resolve())
    return LearningMeasurement(*facts, log=path, learning=learning, is_imported=True)

"""The errors for a trainer whose returns cannot be read, or never appear."""

from autotune.errors import SpaceError, TrainerError
from autotune.launch.built_in import BuiltInTarget
from autotune.launch.target import Counting
from autotune.records.measurements import LearningResult
from autotune.records.text import duration
from autotune.space.experiment import target_of
from autotune.space.request import Request

HOW_TO_REPORT = {
    Counting.METER: "Call meter.episode(episode_return) as each episode ends. That changes the "
    "trainer, so search again with a new --out.",
    Counting.PROBE: "The probe takes them from gymnasium's episodes, if their rewards and end "
    "flags are numbers or numpy arrays. Otherwise print them, and set progress: "
    "{steps: 'a pattern', returns: 'a pattern'}.",
    Counting.OUTPUT: "Add a pattern to progress in the space file, as in returns: 'return=(\\S+)'.",
}
_HOW_TO_REPORT_EVALUATION = {
    Counting.METER: 'Call meter.episode(episode_return) inside meter.phase("evaluation"). That '
    "changes the trainer, so search again with a new --out.",
    Counting.PROBE: "If the script does evaluate, and the counts show no evaluation steps, name "
    "the function that does it in progress.evaluation, and search again with a new --out.",
    Counting.OUTPUT: "Give progress.returns a pattern that matches only the evaluation's line, "
    "and leave verify.returns out.",
}


def refuse_unreadable_returns(request: Request) -> None:
    target = target_of(request)
    if request.verify.returns == "evaluation":
        if isinstance(target, BuiltInTarget):
            raise SpaceError(
                f"verify.returns is evaluation, but the built-in {target.name} does not evaluate. "
                "Leave verify.returns out."
            )
        if target.output_format:
            raise SpaceError(
                "verify.returns is evaluation, but progress reads the output, where evaluation "
                f"cannot be told from training. {_HOW_TO_REPORT_EVALUATION[Counting.OUTPUT]}"
            )
    if target.output_format and not target.output_format.returns:
        raise SpaceError(
            "Learning cannot be checked: progress reads no episode returns. "
            f"{HOW_TO_REPORT[Counting.OUTPUT]}"
        )


def no_returns_error(counting: Counting, learning: LearningResult) -> TrainerError:
    """For a run that ended with ``Ending.NO_RETURNS``."""
    if learning.goal.returns == "evaluation":
        return TrainerError(
            "verify.returns is evaluation, but the trainer finished no evaluation in "
            f"{duration(learning.seconds)} of training. {_HOW_TO_REPORT_EVALUATION[counting]} "
            "If its evaluations are further apart, make them more frequent or allow more time. "
            "To go by the training's returns, leave verify.returns out."
        )
    return TrainerError(
        "Learning cannot be checked: the trainer reported no episode return in the "
        f"search, or in {duration(learning.seconds)} of training. {HOW_TO_REPORT[counting]} "
        "If its episodes take longer than that, raise verify.time."
    )

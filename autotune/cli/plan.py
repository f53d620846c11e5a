"""What ``autotune check`` prints."""

from autotune.space.load import Loaded
from autotune.space.request import Bounds
from autotune.store import TRIALS_FOLDER
from autotune.text import literal, settings

_VALUES_SHOWN = 16


def describe_space(loaded: Loaded, unchecked_envs: list[str]) -> str:
    space = loaded.space
    request, grid, timing = space.request, space.grid, space.timing
    lines = [f"Trainer: {request.label} {settings(space.fixed)}".rstrip(), "Knobs:"]
    for name, values in space.knobs.items():
        shown = [literal(value) for value in values]
        if len(shown) > _VALUES_SHOWN:
            shown[_VALUES_SHOWN - 2 : -1] = [f"... ({len(values)} in all)"]
        lines.append(f"  {name}: {', '.join(shown)}")
    about = "" if grid.is_exact else "about "
    budget = request.budget
    allowed = [f"{budget.trials} trials"] * bool(budget.trials)
    allowed += [f"{budget.time:g} s"] if budget.time else []
    lines += [
        f"Valid configs: {about}{grid.count:,} of {grid.total:,}",
        f"Baseline: {settings(space.baseline)}",
        f"Objectives: {', '.join(f'{name} {way}' for name, way in space.objectives.items())}",
        f"Guard, as multiples of the baseline's: {_bounds(request.guard)}",
        f"Limits: {_bounds(request.limits)}",
        f"Budget: {' or '.join(allowed) or 'the whole space'}; each trial is measured for "
        f"{timing.duration_sec:g} s after a warm-up of {timing.warmup_sec:g} s",
    ]
    if request.command:
        trial_dir = loaded.default_folder.absolute() / TRIALS_FOLDER / "0000-trial-0"
        invocation = space.invocation(space.baseline, 0, trial_dir, speed_trial=True)
        patterns = space.output_format
        watched = f"steps read from the output by {patterns.steps}" if patterns else "auto"
        lines += [f"Progress: {watched}", f"The baseline's command, in {loaded.trainer.workdir}:"]
        lines.append(f"  {invocation.shell_line()}")
    lines += [f"{env} is checked when a search starts, which imports it." for env in unchecked_envs]
    return "\n".join([*lines, *space.notices])


def _bounds(by_metric: dict[str, Bounds]) -> str:
    parts = [
        f"{metric} {sign} {bound:g}"
        for metric, bounds in by_metric.items()
        for sign, bound in ((">=", bounds.min), ("<=", bounds.max))
        if bound is not None
    ]
    return ", ".join(parts) or "none"

"""``autotune check``: validates a space file, and describes what a search of it would do."""

from pathlib import Path

from autotune.analysis.whole_run import TARGET_BUDGET_SEC
from autotune.records.invocation import Invocation, with_gpu_indices
from autotune.records.text import literal, plural, settings
from autotune.runner.local.backend import run_preflight_check
from autotune.runner.sensors.host import describe_machine
from autotune.space.load import load_space
from autotune.space.request import Bounds
from autotune.store.run import TRIALS_FOLDER

_VALUES_SHOWN = 16
_DIGITS_ESTIMATED = 2


def check_space(file: Path) -> str:
    loaded = load_space(file, {})
    experiment = loaded.fit(describe_machine())
    check, unchecked = experiment.preflight(run_user_code=False)
    if check:
        run_preflight_check(check, loaded.code)
    space, target, timing = experiment.space, experiment.target, experiment.timing
    request, grid = experiment.request, space.grid
    lines = [f"Trainer: {target.name} {settings(space.fixed)}".rstrip(), "Knobs:"]
    for name, values in space.knobs.items():
        shown = [literal(value) for value in values]
        if len(shown) > _VALUES_SHOWN:
            shown[_VALUES_SHOWN - 2 : -1] = [f"... ({len(values)} in all)"]
        lines.append(f"  {name}: {', '.join(shown)}")
    estimate = round(grid.count, _DIGITS_ESTIMATED - len(str(grid.count)))
    valid = f"{grid.count:,}" if grid.is_exact else f"about {min(estimate, grid.total):,}"
    budget = request.budget
    count = plural(budget.most_trials, "trial") if budget.most_trials else ""
    allowed = [f"up to {count}" if budget.trials == "auto" else count] if count else []
    allowed += [f"{budget.time:g} s"] if budget.time else []
    objectives = [f"{name} {way}" for name, way in experiment.front_objectives.items()]
    lines += [
        f"Valid configs: {valid} of {grid.total:,}",
        f"Baseline: {settings(space.baseline)}",
        f"Objectives: {', '.join(objectives)}",
        f"Guard, as multiples of the baseline's: {_bounds(request.guard)}",
        f"Limits: {_bounds(request.limits)}",
    ]
    if request.seeks_target:
        goal = request.verify.target_return
        configs = f", and at most {count}" if count else ""
        lines += [
            f"Target return: {'where the baseline ends' if goal is None else literal(goal)}",
            f"Budget: {budget.time or TARGET_BUDGET_SEC:g} s for all stages{configs}",
        ]
    else:
        measured = f"{timing.duration_sec:g} s after a warm-up of {timing.warmup_sec:g} s"
        if not request.measure.duration:
            measured = f"about {timing.duration_sec:g} s, or less if the baseline is steady"
        budget_words = " or ".join(allowed) or "the whole space"
        lines.append(f"Budget: {budget_words}; each trial is measured for {measured}")
        lines.append(f"Learning check: {'on' if request.verify.enabled else 'off'}")
    if request.isolates:
        lines.append("Isolation: on, so trials change none of your files")
    else:
        lines.append("Isolation: off, so trials can change your files")
    if request.command:
        trial_dir = loaded.default_folder.absolute() / TRIALS_FOLDER / "0000-trial-0"
        invocation = experiment.invocation(space.baseline, 0, trial_dir, speed_trial=True)
        if request.gpu_ids == "index" and experiment.gpus(space.baseline):
            invocation = with_gpu_indices(invocation, experiment.machine.gpus)
        patterns = target.output_format
        watched = f"steps read from the output by {patterns.steps}" if patterns else "auto"
        lines += [f"Progress: {watched}", f"The baseline's command, in {loaded.code.workdir}:"]
        lines.append(f"  {invocation.shell_line(with_values=True)}")
        if request.trial_args:
            real = experiment.invocation(space.baseline, 0, trial_dir, speed_trial=False)
            added = Invocation(invocation.argv[len(real.argv) :]).shell_line(with_values=True)
            lines.append(f"Only in speed trials (trial_args): {added}")
    return "\n".join([*lines, *unchecked, *loaded.notices, *experiment.notices])


def _bounds(by_metric: dict[str, Bounds]) -> str:
    parts = [
        f"{metric} {sign} {bound:g}"
        for metric, bounds in by_metric.items()
        for sign, bound in ((">=", bounds.min), ("<=", bounds.max))
        if bound is not None
    ]
    return ", ".join(parts) or "none"

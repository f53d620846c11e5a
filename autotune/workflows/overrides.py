"""Findings about flags, overrides and knobs that do not do what the space file says."""

from collections.abc import Iterator

from autotune.store.run import Run
from autotune.text import literal
from autotune.workflows.finding import Finding


def overrides_not_applied(run: Run) -> Iterator[Finding]:
    if not run.experiment.request.overrides:
        return
    runs = [m for m in run.measurements if m.ok]
    applied = {argument.key for m in runs if m.script for argument in m.script.arguments}
    since_edit = [m for m in run.measurements[run.header.history[-1].first_measurement :] if m.ok]
    missed = [key for key in run.experiment.request.overrides if key not in applied]
    if since_edit and missed:
        yield Finding(
            "override_not_applied",
            f"The script never made the call of {', '.join(missed)}, so that changed nothing. "
            "Name the function or class as it is imported, and then its argument, as in "
            "stable_baselines3.PPO.batch_size.",
            {"overrides": len(missed)},
        )


def gpus_overridden(run: Run) -> Iterator[Finding]:
    if count := sum(m.chose_gpus for m in run.measurements):
        yield Finding(
            "gpus_overridden",
            "The trainer sets CUDA_VISIBLE_DEVICES itself, so it did not keep to the GPUs that it "
            "was given. Runs with different counts of GPUs, or with none, therefore cannot be "
            "compared. Remove that line, or have it use os.environ.setdefault.",
            {"runs": count},
        )


def baseline_mismatch(run: Run) -> Iterator[Finding]:
    """With ``flags``, the baseline's values are not passed, so they must be the script's own."""
    request, space = run.experiment.request, run.experiment.space
    own_runs = (m for m in run.measurements if m.script and space.is_baseline(m.config))
    facts = next((m.script for m in own_runs), None)
    if request.flags is None or facts is None:
        return
    seen = [(request.flags.get(own.key), own.value) for own in facts.settings]
    seen += [(request.overrides.get(own.key), own.value) for own in facts.arguments]
    wrong = [
        f"{name} is {literal(value)}, where baseline says {literal(space.baseline[name])}"
        for template, value in seen
        for name in space.knobs
        if template == f"{{{name}}}" and value not in (None, space.baseline[name])
    ]
    if wrong:
        yield Finding(
            "baseline_mismatch",
            f"In the command as it stands, {'; '.join(wrong)}. Trials with the baseline's value "
            "therefore ran with another. Correct baseline, and search in a new folder.",
            {"knobs": len(wrong)},
        )

"""The finding about overrides that no call of the script has met."""

from collections.abc import Iterator

from autotune.store.run import Run
from autotune.workflows.finding import Finding


def overrides_not_applied(run: Run) -> Iterator[Finding]:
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

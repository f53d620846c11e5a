"""Fits a request to its trainer and its machine: checked values, and a complete baseline."""

from typing import Any

from autotune.errors import ConfigError, suggest
from autotune.records.measurements import TRAINING_RATIOS, Config, Machine
from autotune.records.settings import SettingsTable
from autotune.space.request import Request
from autotune.space.values import in_order


def machine_defaults(machine: Machine) -> Config:
    """What a trainer uses when the file does not name these knobs."""
    return {"num_gpus": min(len(machine.gpus), 1), "num_threads": machine.cores}


def accept(settings: SettingsTable, section: str, name: str, value: Any) -> Any:
    """The value as the trainer takes it. Raises ConfigError."""
    if section == "derived" and name in TRAINING_RATIOS:
        return value
    try:
        return settings.accept(name, value)
    except ValueError as error:
        raise ConfigError(str(error), section, name) from None


def fit(request: Request, settings: SettingsTable, machine: Machine) -> tuple[Request, list[str]]:
    """The request as it will be searched, and notices of what was changed."""
    fixed = {name: accept(settings, "fixed", name, value) for name, value in request.fixed.items()}
    space = {
        name: in_order([accept(settings, "space", name, value) for value in values])
        for name, values in request.space.items()
    }
    baseline = _baseline(request, settings, machine)

    gpus, notices = len(machine.gpus), []
    has = f"this machine has {gpus} usable" if gpus else str(machine.no_gpu_reason)
    if fixed.get("num_gpus", 0) > gpus:
        raise ConfigError(f"is {fixed['num_gpus']}, but {has}.", "fixed", "num_gpus")
    if dropped := [count for count in space.get("num_gpus", ()) if count > gpus]:
        space["num_gpus"] = [count for count in space["num_gpus"] if count <= gpus]
        if not space["num_gpus"]:
            message = f"starts at {dropped[0]}, but {has}. Add {gpus}."
            raise ConfigError(message, "space", "num_gpus")
        notices.append(f"num_gpus {', '.join(map(str, dropped))} left out: {has}.")
    if baseline.get("num_gpus", 0) > gpus:
        notices.append(f"The baseline gets num_gpus {gpus}, not {baseline['num_gpus']}: {has}.")
        baseline["num_gpus"] = gpus
    changes = {"fixed": fixed, "space": space, "baseline": baseline}
    return request.model_copy(update=changes), notices


def _baseline(request: Request, settings: SettingsTable, machine: Machine) -> Config:
    for name in request.baseline:
        if name in request.derived:
            raise ConfigError("is computed under derived. Remove it here.", "baseline", name)
        if name not in request.space:
            message = f"is not a knob of the space. {suggest(name, request.space)}"
            raise ConfigError(
                f"{message} A value for every trial goes under fixed.", "baseline", name
            )
    given = {**machine_defaults(machine), **settings.defaults, **request.baseline}
    if missing := [name for name in request.space if name not in given]:
        example = ", ".join(f"{name}: {request.space[name][0]}" for name in missing)
        raise ConfigError(
            f"needs the value that you run today for {', '.join(missing)}, as in "
            f"baseline: {{{example}}}.",
            "baseline",
        )
    return {name: accept(settings, "baseline", name, given[name]) for name in request.space}

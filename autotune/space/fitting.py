"""Fits a request to its trainer and its machine: checked values, and a complete baseline."""

from typing import Any

from autotune.errors import suggest
from autotune.records import TRAINING_RATIOS, Config, Machine
from autotune.space.problem import Problem
from autotune.space.request import Request
from autotune.space.values import in_order
from autotune.trainers.knobs import BUILT_INS, TUNER_KNOBS, BuiltIn


def machine_defaults(machine: Machine) -> Config:
    """What a trainer gets when the file does not name the tuner's two knobs."""
    return {"num_gpus": min(len(machine.gpus), 1), "num_threads": machine.cores}


def accept(built_in: BuiltIn | None, section: str, name: str, value: Any) -> Any:
    """The value as the trainer takes it. A user's trainer takes anything for its own knobs."""
    try:
        if built_in and not (section == "derived" and name in TRAINING_RATIOS):
            return built_in.accept(name, value)
        return TUNER_KNOBS[name].accept(value) if name in TUNER_KNOBS else value
    except ValueError as error:
        raise Problem(str(error), section, name) from None


def fit(request: Request, machine: Machine) -> tuple[Request, list[str]]:
    """The request as it will be searched, and notices of what was changed."""
    built_in = BUILT_INS.get(request.label)
    fixed = {name: accept(built_in, "fixed", name, value) for name, value in request.fixed.items()}
    space = {
        name: in_order([accept(built_in, "space", name, value) for value in values])
        for name, values in request.space.items()
    }
    baseline = _baseline(request, built_in, machine)

    cards, notices = len(machine.gpus), []
    has = f"this machine has {cards} usable" if cards else str(machine.no_gpu_reason)
    if fixed.get("num_gpus", 0) > cards:
        raise Problem(f"is {fixed['num_gpus']}, but {has}.", "fixed", "num_gpus")
    if dropped := [count for count in space.get("num_gpus", ()) if count > cards]:
        space["num_gpus"] = [count for count in space["num_gpus"] if count <= cards]
        if not space["num_gpus"]:
            raise Problem(f"starts at {dropped[0]}, but {has}. Add {cards}.", "space", "num_gpus")
        notices.append(f"num_gpus {', '.join(map(str, dropped))} left out: {has}.")
    if baseline.get("num_gpus", 0) > cards:
        notices.append(f"The baseline gets num_gpus {cards}, not {baseline['num_gpus']}: {has}.")
        baseline["num_gpus"] = cards
    changes = {"fixed": fixed, "space": space, "baseline": baseline}
    return request.model_copy(update=changes), notices


def _baseline(request: Request, built_in: BuiltIn | None, machine: Machine) -> Config:
    for name in request.baseline:
        if name in request.derived:
            raise Problem("is computed under derived. Remove it here.", "baseline", name)
        if name not in request.space:
            message = f"is not a knob of the space. {suggest(name, request.space)}"
            raise Problem(f"{message} A value for every trial goes under fixed.", "baseline", name)
    given = {
        **machine_defaults(machine),
        **(built_in.defaults if built_in else {}),
        **request.baseline,
    }
    if missing := [name for name in request.space if name not in given]:
        example = ", ".join(f"{name}: {request.space[name][0]}" for name in missing)
        raise Problem(
            f"needs the value that you run today for {', '.join(missing)}, as in "
            f"baseline: {{{example}}}.",
            "baseline",
        )
    return {name: accept(built_in, "baseline", name, given[name]) for name in request.space}

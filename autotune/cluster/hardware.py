"""Which nodes are alike, so that their timings compare."""

from collections import Counter
from collections.abc import Mapping

from autotune.records import Machine

_TRAINING_SOFTWARE = ("python", "torch", "gymnasium", "numpy")


def choose(machines: Mapping[str, Machine], stored: Machine | None) -> Machine:
    """The kind that a folder was measured on; else one with GPUs; else the commonest."""

    def merit(machine: Machine) -> tuple[int, ...]:
        is_stored = stored is not None and not stored.differences(machine)
        alike = sum(not unlike(machine, other) for other in machines.values())
        return is_stored, bool(machine.gpus), alike, len(machine.gpus), machine.cores

    return max(machines.values(), key=merit)


def unlike(chosen: Machine, other: Machine) -> str:
    """How the other differs, or nothing."""
    differences = chosen.differences(other) | {
        name: (chosen.versions.get(name, "missing"), other.versions.get(name, "missing"))
        for name in _TRAINING_SOFTWARE
        if chosen.versions.get(name) != other.versions.get(name)
    }
    return "; ".join(f"{name} is {its}, not {ours}" for name, (ours, its) in differences.items())


def in_words(machine: Machine) -> str:
    cards = [f"{count} x {name}" for name, count in Counter(g.name for g in machine.gpus).items()]
    parts = [f"{machine.cores} core(s) of {machine.cpu}", f"{machine.ram_gib:g} GiB"]
    return ", ".join([*parts, *(cards or ["no GPU"])])

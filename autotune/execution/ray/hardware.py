"""Decides which nodes are alike, so that their timings can be compared."""

from collections import Counter
from collections.abc import Mapping

from autotune.records import Machine
from autotune.text import plural

_TRAINING_SOFTWARE = ("python", "torch", "gymnasium", "numpy")


def choose_machine(machines: Mapping[str, Machine], stored: Machine | None) -> Machine:
    """Prefers the kind that the folder was measured on, then one with GPUs, then the commonest."""

    def merit(machine: Machine) -> tuple[int, ...]:
        is_stored = stored is not None and not stored.differences(machine)
        alike = sum(not how_unlike(machine, other) for other in machines.values())
        return is_stored, bool(machine.gpus), alike, len(machine.gpus), machine.cores

    return max(machines.values(), key=merit)


def how_unlike(chosen: Machine, other: Machine) -> str:
    """Says how the other machine differs. The text is empty if they are alike."""
    differences = chosen.differences(other) | {
        name: (chosen.versions.get(name, "missing"), other.versions.get(name, "missing"))
        for name in _TRAINING_SOFTWARE
        if chosen.versions.get(name) != other.versions.get(name)
    }
    return "; ".join(f"{name} is {its}, not {ours}" for name, (ours, its) in differences.items())


def describe_node(machine: Machine) -> str:
    gpus = [f"{count} x {name}" for name, count in Counter(g.name for g in machine.gpus).items()]
    parts = [f"{plural(machine.cores, 'core')} of {machine.cpu}", f"{machine.ram_gib:g} GiB"]
    return ", ".join([*parts, *(gpus or ["no GPU"])])

"""Reserves a cluster's nodes, and decides which are alike, so that their timings compare."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from autotune.errors import AutotuneError
from autotune.records.measurements import Machine
from autotune.records.text import plural
from autotune.runner.ray.actor import NodeActor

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
    return "; ".join(
        f"{name} is {got}, not {wanted}" for name, (wanted, got) in differences.items()
    )


def describe_node(machine: Machine) -> str:
    gpus = [f"{count} x {name}" for name, count in Counter(g.name for g in machine.gpus).items()]
    parts = [f"{plural(machine.cores, 'core')} of {machine.cpu}", f"{machine.ram_gib:g} GiB"]
    return ", ".join([*parts, *(gpus or ["no GPU"])])


# How long to wait for the first node to be free and to answer, and then for the others.
_FIRST_SEC, _OTHERS_SEC = 60, 15
_CLOSE_SEC = 12
_LOOK_EVERY_SEC = 2


class NodePool:
    """Each node's CPUs and GPUs are reserved whole, so that Ray puts no other work on it."""

    def __init__(self) -> None:
        self.machines: dict[str, Machine] = {}
        self.left_out: dict[str, str] = {}  # the reason, by node
        self._actors: dict[str, Any] = {}
        self._names: dict[str, str] = {}  # of every node that has been seen, by Ray's id
        self._asked: dict[Any, str] = {}  # nodes, by the reference to their description
        self._next_look = 0.0

    def reserve(self) -> None:
        self._ask_new_nodes()
        deadline = time.monotonic() + _FIRST_SEC
        while self._asked and (ready := wait(self._asked, deadline - time.monotonic())):
            self._take_answer(ready)
            if self.machines:
                deadline = min(deadline, time.monotonic() + _OTHERS_SEC)
        self.left_out |= dict.fromkeys(self._asked.values(), "other work holds its CPUs or GPUs")
        self._asked.clear()
        self.machines = dict(sorted(self.machines.items()))
        self.release(self.left_out)

    def reserve_newcomers(self) -> None:
        """Does not wait. A node that has joined the cluster is in ``machines`` once it answers."""
        if time.monotonic() >= self._next_look:
            self._ask_new_nodes()
        while self._asked and (ready := wait(self._asked, 0)):
            self._take_answer(ready)

    def _ask_new_nodes(self) -> None:
        self._next_look = time.monotonic() + _LOOK_EVERY_SEC
        new = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] not in self._names]
        for name, node in _named(new, taken=self._names.values()).items():
            self._names[node["NodeID"]] = name
            cpus, gpus = (node["Resources"].get(kind, 0) for kind in ("CPU", "GPU"))
            if not cpus:
                self.left_out[name] = "it offers Ray no CPUs"
                continue
            place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            remote: Any = ray.remote(NodeActor)
            options = {"num_cpus": cpus, "num_gpus": gpus, "scheduling_strategy": place}
            self._actors[name] = remote.options(**options, max_concurrency=2).remote(bool(gpus))
            self._asked[self.call(name, "describe")] = name

    def _take_answer(self, reference: Any) -> None:
        name, machine = self._asked.pop(reference), reply(reference)
        if isinstance(machine, Exception):
            self.left_out[name] = str(machine)
        elif (version := machine.versions.get("rl-autotune")) != metadata.version("rl-autotune"):
            self.left_out[name] = f"it has rl-autotune {version}, unlike the driver"
        else:
            self.machines[name] = machine

    def call(self, name: str, method: str, *arguments: Any) -> Any:
        """Calls a method of ``node_process.Node``, and returns a reference to its reply."""
        return self._actors[name].call.remote(method, *arguments)

    def release(self, names: Iterable[str]) -> None:
        actors = {name: self._actors.pop(name) for name in list(names) if name in self._actors}
        try:
            closing = [actors[name].close.remote() for name in actors if name in self.machines]
            if closing:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SEC)
        finally:
            for name, actor in actors.items():
                self.machines.pop(name, None)
                with contextlib.suppress(ray.exceptions.RayError):
                    ray.kill(actor)

    def close(self) -> None:
        self.release(self._actors)


def wait(references: Iterable[Any], seconds: float | None = None) -> Any:
    """Returns a reference that is ready, or None if there is none within the time."""
    ready, _ = ray.wait(list(references), timeout=None if seconds is None else max(seconds, 0))
    return ready[0] if ready else None


def reply(reference: Any) -> Any:
    """What the call gave, or an AutotuneError that says what became of its node."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayError as error:
        if "ModuleNotFoundError" in str(error):
            return AutotuneError("rl-autotune is not installed in its Python")
        return AutotuneError(f"Ray has lost it ({type(error).__name__})")


def _named(nodes: list[dict[str, Any]], taken: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Nodes by the name that `ray start` gave them, or their host's. Equal names get an id."""

    def name(node: dict[str, Any]) -> str:
        is_given = node["NodeName"] != node["NodeManagerAddress"]
        return str(node["NodeName" if is_given else "NodeManagerHostname"])

    counts = Counter([*map(name, nodes), *taken])
    return {name(n) if counts[name(n)] == 1 else f"{name(n)}-{n['NodeID'][:6]}": n for n in nodes}

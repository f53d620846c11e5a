"""Runs measurements on the nodes of a Ray cluster, one on each at a time."""

import contextlib
import time
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from autotune.errors import AutotuneError, SpaceError
from autotune.records.measurements import Machine, Measurement, Preflight, Status, TrainerCode
from autotune.records.text import plain_lines, plural
from autotune.runner.backend import Backend, JobEnd, NodeLost
from autotune.runner.job import Job
from autotune.runner.ray.bundle import LeftOut, pack
from autotune.runner.ray.node import JobResult, NodeActor
from autotune.store.run import written_folder

# Reserves a cluster's nodes, and decides which are alike, so that their timings compare.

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
        """Calls a method of ``node.Node``, and returns a reference to its reply."""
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


_LAST_LINES = 20  # of a log, in which the name of a missing file is looked for


class RayBackend(Backend):
    """Nodes send back their measurements and logs, and only the driver writes the run folder."""

    def __init__(self) -> None:
        self._pool = NodePool()
        self._bundle: Any = None
        self._unsent, self._has_trained = LeftOut(), False
        self._supplied: set[str] = set()  # the nodes that have the trainer
        # Jobs, by the reference to the reply that each is waiting for.
        self._pinging: dict[Any, Job] = {}
        self._running: dict[Any, Job] = {}

    def machine(self, stored: Machine | None) -> Machine:
        """Reserves the nodes of one kind, and releases the others."""
        pool = self._pool
        pool.reserve()
        if not pool.machines:
            raise AutotuneError(" ".join(["The cluster has no node to run on.", *self._left_out()]))
        chosen = self._machine = choose_machine(pool.machines, stored)
        self._release_unlike_nodes()
        running = f"Running on {', '.join(pool.machines)}, each with {describe_node(chosen)}."
        self.notices = [running, *self._left_out()]
        return chosen

    def load_trainer(self, code: TrainerCode, run_folder: Path) -> None:
        self._trainer, self._run_folder = code, run_folder

    def nodes(self) -> Sequence[str]:
        told = set(self._pool.left_out)
        self._pool.reserve_newcomers()
        self._release_unlike_nodes()
        for notice in self._left_out(but=told):
            self.notify(notice)
        return list(self._pool.machines)

    def preflight(self, check: Preflight) -> None:
        """Runs on the first node that survives it."""
        for node in self.nodes():
            if node not in self._supplied and reply(self._supply(node)):
                continue
            self._supplied.add(node)
            answer = reply(self._pool.call(node, "preflight", check))
            if isinstance(answer, SpaceError):
                raise answer
            if answer is None:
                return

    def start(self, job: Job) -> None:
        """Pings the node first, so that a job is not blamed for a death that came before it."""
        node = job.task.node
        ping = self._pool.call(node, "ping") if node in self._supplied else self._supply(node)
        self._pinging[ping] = job

    def finish(self) -> tuple[str, JobEnd]:
        while True:
            reference = wait([*self._pinging, *self._running])
            has_begun = reference in self._running
            job = (self._running if has_begun else self._pinging).pop(reference)
            answer = reply(reference)
            if isinstance(answer, Exception):
                self._pool.release([job.task.node])
                return job.task.node, NodeLost(str(answer).rstrip("."), has_begun)
            if isinstance(answer, JobResult):
                self._write(job, answer)
                return job.task.node, self._explained(answer)
            self._supplied.add(job.task.node)
            left_sec = None if job.task.deadline is None else job.task.deadline - time.monotonic()
            self._running[self._pool.call(job.task.node, "measure", job, left_sec)] = job

    def close(self) -> None:
        self._pool.close()

    def _release_unlike_nodes(self) -> None:
        pool = self._pool
        for name, machine in pool.machines.items():
            if difference := how_unlike(self._machine, machine):
                pool.left_out[name] = difference
        pool.release(pool.left_out)

    def _left_out(self, but: Container[str] = ()) -> list[str]:
        reasons = self._pool.left_out.items()
        return [f"Node {name} is left out: {why}." for name, why in reasons if name not in but]

    def _supply(self, node: str) -> Any:
        if self._bundle is None:
            bundle = pack(self._trainer)
            self._bundle, self._unsent = ray.put(bundle), bundle.left_out
            if notice := bundle.left_out.notice():
                self.notify(notice)
        return self._pool.call(node, "receive", self._bundle, self._trainer)

    def _explained(self, returned: JobResult) -> JobEnd:
        """Adds the way on to a crash that may come from a file that was not sent."""
        end = returned.end
        if not isinstance(end, Measurement):
            return end
        self._has_trained |= end.ok
        if end.status is not Status.CRASHED:
            return end
        last_words = " ".join([end.reason, *plain_lines(returned.log)[-_LAST_LINES:]])
        return replace(end, reason=end.reason + self._unsent.advice(last_words, self._has_trained))

    def _write(self, job: Job, returned: JobResult) -> None:
        """As on one machine, a log that cannot be written does not fail the measurement."""
        copy = job.copies[0]
        trial_folder = copy.invocation.folder or ""
        # The driver has its own copy of the config file, which holds no secret.
        names = returned.files.keys() - copy.invocation.files.keys()
        files = {Path(trial_folder, name): returned.files[name] for name in names}
        kept = self._run_folder / written_folder(copy.log)
        files |= {kept / name: content for name, content in returned.written.items()}
        for path, content in {self._run_folder / copy.log: returned.log, **files}.items():
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

"""Runs measurements on the nodes of a Ray cluster, one on each at a time."""

import contextlib
import time
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from autotune.errors import AutotuneError, SpaceError
from autotune.records.measurements import Machine, Measurement, Preflight, Status, TrainerCode
from autotune.records.text import plain_lines
from autotune.runner.backend import Backend, JobEnd, NodeLost
from autotune.runner.job import Job
from autotune.runner.ray.bundle import pack
from autotune.runner.ray.node_pool import (
    NodePool,
    choose_machine,
    describe_node,
    how_unlike,
    reply,
    wait,
)
from autotune.runner.ray.node_process import JobResult
from autotune.runner.ray.selection import LeftOut
from autotune.store.run import written_folder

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

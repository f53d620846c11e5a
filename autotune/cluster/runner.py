"""Runs measurements on the nodes of a Ray cluster, one on each at a time."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray

from autotune.cluster.members import Members, reply, wait
from autotune.cluster.node_process import Returned
from autotune.cluster.shipment import pack
from autotune.errors import SpaceError
from autotune.records import Job, Trainer
from autotune.space.space import Space
from autotune.trial.nodes import End, NodeLost


class RayRunner:
    """The nodes send back what they measured and printed, and only the driver writes it down."""

    def __init__(self, members: Members, trainer: Trainer, run_folder: Path) -> None:
        self._members, self._trainer, self._run_folder = members, trainer, run_folder
        self._shipment: Any = None
        self._supplied: set[str] = set()
        self._greeting: dict[Any, Job] = {}
        self._running: dict[Any, Job] = {}

    def nodes(self) -> Sequence[str]:
        return list(self._members.machines)

    def preflight(self, space: Space) -> None:
        """On the first node that lives through it. Raises SpaceError."""
        for node in self.nodes():
            if node not in self._supplied and reply(self._supply(node)):
                continue
            self._supplied.add(node)
            answer = reply(self._members.call(node, "preflight", space.asked, space.machine))
            if isinstance(answer, SpaceError):
                raise answer
            if answer is None:
                return

    def start(self, job: Job) -> None:
        """The node must answer first, so that an earlier death is not put down to the job."""
        is_supplied = job.node in self._supplied
        greeting = self._members.call(job.node, "ping") if is_supplied else self._supply(job.node)
        self._greeting[greeting] = job

    def finish(self) -> tuple[Job, End]:
        while True:
            reference = wait([*self._greeting, *self._running])
            has_begun = reference in self._running
            job = (self._running if has_begun else self._greeting).pop(reference)
            answer = reply(reference)
            if isinstance(answer, Exception):
                self._members.dismiss([job.node])
                return job, NodeLost(str(answer).rstrip("."), has_begun)
            if isinstance(answer, Returned):
                self._write(job, answer)
                return job, answer.end
            self._supplied.add(job.node)
            left_sec = None if job.deadline is None else job.deadline - time.monotonic()
            self._running[self._members.call(job.node, "measure", job, left_sec)] = job

    def close(self) -> None:
        self._members.close()

    def _supply(self, node: str) -> Any:
        if self._shipment is None:
            self._shipment = ray.put(pack(self._trainer))
        return self._members.call(node, "receive", self._shipment, self._trainer)

    def _write(self, job: Job, returned: Returned) -> None:
        """As on one machine, a log that cannot be written does not fail the measurement."""
        own = job.invocation.folder or ""
        files = {Path(own, name): content for name, content in returned.files.items()}
        for path, content in {self._run_folder / job.log: returned.log, **files}.items():
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

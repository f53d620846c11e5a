"""Keeps each of a runner's nodes busy with the job that is next for it."""

from collections.abc import Callable

from autotune.errors import AutotuneError
from autotune.records import Job, Measurement
from autotune.study.progress import Listener
from autotune.trial.nodes import NodeLost, OutOfTime, Runner


class Dispatcher:
    def __init__(self, runner: Runner, listener: Listener) -> None:
        self._runner, self._listener = runner, listener
        self.nodes = list(runner.nodes())
        self.running: dict[str, Job] = {}
        self.lost: list[Job] = []  # with their nodes

    def run(
        self,
        next_job: Callable[[str], Job | None],
        keep: Callable[[Job, Measurement | OutOfTime], None],
    ) -> None:
        """Until no node has a job. OutOfTime, from either function, lets the running ones end."""
        out_of_time, freed = False, None
        while True:
            try:
                # The node that has just ended goes first, since it may be amid a round.
                for node in [] if out_of_time else sorted(self.nodes, key=lambda n: n != freed):
                    if node not in self.running and (job := next_job(node)):
                        self.running[node] = job
                        self._runner.start(job)
                if not self.running:
                    break
                job, end = self._runner.finish()
                del self.running[freed := job.node]
                if isinstance(end, NodeLost):
                    self.lost.append(job)
                    self.retire(job.node, end.reason)
                else:
                    keep(job, end)
            except OutOfTime:
                out_of_time = True
        if out_of_time:
            raise OutOfTime

    def retire(self, node: str, why: str) -> None:
        self.nodes.remove(node)
        if not self.nodes:
            raise AutotuneError(
                f"The last node, {node}, cannot go on: {why}. Finished measurements are kept: "
                "run again to resume."
            )
        self._listener.notice(
            f"Node {node} is left out from here on, and others do its work: {why}."
        )

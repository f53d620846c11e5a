"""Keeps each of a runner's nodes busy with the job that is next for it."""

from collections.abc import Callable

from autotune.errors import AutotuneError
from autotune.records import Config, Job, Measurement, Status
from autotune.study.progress import Listener
from autotune.trial.nodes import NodeLost, OutOfTime, Runner

_Keep = Callable[[Job, Measurement | OutOfTime], None]


class Dispatcher:
    """A node may die of anything. Only a config that takes its next one too is held to blame."""

    def __init__(self, runner: Runner, listener: Listener, baseline: Config) -> None:
        self._runner, self._listener, self._baseline = runner, listener, baseline
        self.nodes = list(runner.nodes())
        self.running: dict[str, Job] = {}
        self.lost: list[Job] = []  # with their nodes
        self._suspects: list[Job] = []  # those that were under way as their node died
        self._second_chances: dict[str, Job] = {}  # by node: the suspect whose config it runs

    def run(self, next_job: Callable[[str], Job | None], keep: _Keep) -> None:
        """Until no node has a job. OutOfTime, from either function, lets the running ones end."""
        out_of_time, freed = False, None
        while True:
            try:
                # The node that has just ended goes first, since it may be amid a round.
                for node in [] if out_of_time else sorted(self.nodes, key=lambda n: n != freed):
                    if node not in self.running and (job := next_job(node)):
                        self._start(job)
                if not self.running:
                    break
                job, end = self._runner.finish()
                del self.running[freed := job.node]
                earlier = self._second_chances.pop(job.node, None)
                if isinstance(end, NodeLost):
                    self._lose(job, end, earlier, keep)
                else:
                    self._suspects = [other for other in self._suspects if other is not earlier]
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

    def _start(self, job: Job) -> None:
        self.running[job.node] = job
        for suspect in self._suspects:
            if suspect.config == job.config != self._baseline:
                self._second_chances[job.node] = suspect
        self._runner.start(job)

    def _lose(self, job: Job, end: NodeLost, earlier: Job | None, keep: _Keep) -> None:
        self.retire(job.node, end.reason)
        if end.had_begun and earlier:
            reason = f"the nodes {earlier.node} and {job.node} were lost in turn as they ran it"
            keep(job, job.blank(Status.CRASHED, reason))
        else:
            self.lost.append(job)
            self._suspects += [job] * end.had_begun

"""Starts, stores and announces every run, and keeps each of a backend's nodes busy."""

from dataclasses import replace
from typing import Any

from autotune.execution.backend import Backend, JobEnd, NodeLost, OutOfTime
from autotune.execution.job import Job, make_job
from autotune.execution.planner import Planner, RunState, Workflow
from autotune.execution.tasks import EditCheck, NodeCheck, Task
from autotune.records import Measurement, Status
from autotune.store.quoted_text import without_quoted_secrets


class Executor:
    def __init__(self, backend: Backend, state: RunState) -> None:
        self._backend, self._state = backend, state
        self._jobs: dict[str, Job] = {}  # by node
        self._known_nodes = set(state.nodes)
        # A node may die of anything, so a config fails only once it has killed two nodes.
        self._suspects: list[Task] = []  # tasks that were running when their node died
        self._retried: dict[str, Task] = {}  # by node: the suspect whose config is running there

    def run(self, workflow: Workflow) -> None:
        for planner in workflow(self._state):
            self._run_stage(planner)

    def _run_stage(self, planner: Planner[Any, Any]) -> None:
        state, out_of_time, freed = self._state, False, None
        while True:
            self._take_in_new_nodes()
            try:
                # The node that has just finished goes first, since it may be in mid-round.
                for node in [] if out_of_time else sorted(state.nodes, key=lambda n: n != freed):
                    if node not in state.running and (task := planner.next_task(node)):
                        self._start(planner, task)
                if not state.running:
                    break
                freed, end = self._backend.finish()
                del state.running[freed]
                self._finish(planner, self._jobs.pop(freed), end)
            except OutOfTime:
                out_of_time = True
        if out_of_time:
            planner.ran_out_of_time()

    def _take_in_new_nodes(self) -> None:
        for node in self._backend.nodes():
            if node not in self._known_nodes:
                self._known_nodes.add(node)
                self._state.nodes.append(node)
                self._state.listener.notice(f"Node {node} has joined.")

    def _start(self, planner: Planner[Any, Any], task: Task) -> None:
        state = self._state
        job = self._jobs[task.node] = make_job(task, state.journal)
        state.listener.started(planner.progress(task))
        state.running[task.node] = task
        for suspect in self._suspects:
            if suspect.config == task.config != state.run.experiment.space.baseline:
                self._retried[task.node] = suspect
        self._backend.start(job)

    def _finish(self, planner: Planner[Any, Any], job: Job, end: JobEnd) -> None:
        task, earlier = job.task, self._retried.pop(job.task.node, None)
        if not isinstance(end, NodeLost):
            self._suspects = [other for other in self._suspects if other is not earlier]
            self._store(planner, job, planner.cut_off(task) if isinstance(end, OutOfTime) else end)
            return
        self._state.retire(task.node, end.reason)
        if end.had_begun and earlier:
            reason = f"the nodes {earlier.node} and {task.node} were lost in turn as they ran it"
            self._store(planner, job, task.measurement(Status.CRASHED, reason))
            return
        self._state.lost.append(task)
        if end.had_begun:
            self._suspects.append(task)

    def _store(self, planner: Planner[Any, Any], job: Job, measurement: Measurement) -> None:
        state, task = self._state, job.task
        measurement = without_quoted_secrets(measurement, state.run.experiment.secrets.mask())
        measurement = replace(measurement, node=task.node, log=job.copies[0].log)
        if isinstance(task, NodeCheck):
            if not measurement.ok:
                state.retire_for_baseline(measurement)
            return
        if not isinstance(task, EditCheck):
            state.journal.append(measurement)
            state.listener.finished(planner.describe(task, measurement), measurement)
        planner.review(task, measurement)


def has_work(workflow: Workflow, state: RunState) -> bool:
    """True if the workflow would start a run. It needs no backend to tell."""
    return any(planner.next_task(state.nodes[0]) for planner in workflow(state))

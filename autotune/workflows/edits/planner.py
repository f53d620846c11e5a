"""Tries the edits for the recommended config: one run with its overrides, and one with the edits.

The second runs in isolation, so the user's script stays as it is.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.agent.overrides.known import CLASS, N_ENVS, SB3_AGENTS, SWITCHES
from autotune.agent.overrides.values import parts
from autotune.execution.planner import Planner, ProgressUpdate, RunState
from autotune.execution.tasks import EditCheck
from autotune.records import Config, SpeedMeasurement
from autotune.store.tried_edits import TriedEdits, byte_digests, read_tried_edits, write_tried_edits
from autotune.workflows.discover.quantities import (
    BATCH,
    CYCLE,
    ENVS,
    UPDATES,
    must_hold,
    quantities,
    task_of,
    training_of,
)
from autotune.workflows.discover.task import held_change, held_words, task_change
from autotune.workflows.edits.lines import (
    Changed,
    changed_overrides,
    patched_files,
    patches,
    why_no_edit,
)

_MEASURED_SEC = 0.1  # two cycles show all that is compared
_SAME_SHARE = 0.15  # a last, short minibatch moves the mean batch by about this


def plan_edit_check(state: RunState, config: Config) -> Iterator[Planner[Any, Any]]:
    run = state.run
    overrides = run.experiment.invocation(config, 0, Path(), speed_trial=False).overrides
    changed = changed_overrides(run.measurements, overrides)
    if not changed or read_tried_edits(run.folder, config, run.workdir):
        return
    digests = byte_digests({argument.file for argument, _ in changed}, run.workdir)

    def conclude(why_none: str) -> None:
        changes = () if why_none else tuple(patch.change for patch in patches(changed))
        why_none = run.experiment.secrets.hide(why_none)
        write_tried_edits(run.folder, TriedEdits(config, digests, changes, why_none))

    if why := why_no_edit(changed, run.workdir):
        return conclude(why)
    # The stored lines may have moved since, as a new comment moves them.
    yield (overridden := _OneRun(state, config, {}))
    if not (meant := overridden.result) or not meant.ok:
        return None
    changed = changed_overrides([meant], overrides)
    if why := why_no_edit(changed, run.workdir):
        return conclude(why)
    codes = [patch.change.code for patch in patches(changed)]
    if any(run.experiment.secrets.hide(code) != code or "<secret:" in code for code in codes):
        return conclude("a line to change holds a secret")
    yield (edited := _OneRun(state, config, patched_files(patches(changed), run.workdir)))
    if not (got := edited.result):
        return None
    again = _OneRun(state, config, {})
    if got.ok and task_change(meant, got, lambda: None):
        yield again
    return conclude(_difference(changed, meant, got, again.result))


def _difference(
    changed: Changed, meant: SpeedMeasurement, got: SpeedMeasurement, again: SpeedMeasurement | None
) -> str:
    """Why the edited script does not train as the overridden one does. Empty if it does."""
    if not got.ok:
        return f"the edited script failed ({got.reason.rstrip('.')[:120]})"
    change = task_change(meant, got, lambda: again) or held_change(meant, got, must_hold(meant))
    if change:
        return f"an edit would change {change}"
    ours, theirs = quantities(meant), quantities(got)
    if unseen := next((name for name in must_hold(meant) if name not in theirs), None):
        return f"{held_words(unseen)} could not be seen in the edited script"
    is_regular = not task_of(meant).episode_limit
    for name in (ENVS, BATCH, CYCLE) if is_regular and CYCLE in ours else (ENVS,):
        if not math.isclose(ours.get(name, 0), theirs.get(name, 0), rel_tol=_SAME_SHARE):
            return "the edited script did not train with the measured config"
    missed = (argument.key for argument, value in changed if not _has(got, argument.key, value))
    return next((f"the edit did not set {key}" for key in missed), "")


def _has(run: SpeedMeasurement, key: str, value: Any) -> bool:
    call, name, _ = parts(key)
    passed = {own.key: own.value for own in run.script.arguments} if run.script else {}
    if key in SWITCHES:
        return training_of(run).switches.get(key) == bool(value)
    if name == CLASS:
        return any(parts(other)[1] == CLASS and passed[other] == value for other in passed)
    if call in SB3_AGENTS and name == N_ENVS:
        return bool(training_of(run).envs == value)
    # Only numbers and single words are noted. Any other value is written into the call as it is.
    is_noted = isinstance(value, int | float) or str(value).isidentifier()
    return key in passed and (passed[key] == value or not is_noted)


class _OneRun(Planner[EditCheck, SpeedMeasurement]):
    def __init__(self, state: RunState, config: Config, files: dict[str, bytes]) -> None:
        self._state, self._config, self._files = state, config, files
        self._has_started = False
        self.result: SpeedMeasurement | None = None

    def next_task(self, node: str) -> EditCheck | None:
        if self._has_started:
            return None
        self._has_started, run = True, self._state.run
        timing, measured = (
            run.experiment.timing,
            [*run.speed_runs, *(m.speed for m in run.target_runs)],
        )
        return EditCheck(
            config=self._config,
            seed=run.header.seed,
            timing=replace(timing, warmup_sec=0.0, duration_sec=_MEASURED_SEC, least_cycles=1),
            log_name="with-edits" if self._files else "with-overrides",
            node=node,
            expects_updates=any(UPDATES in quantities(m) for m in measured if m and m.ok),
            files=self._files,
        )

    def progress(self, task: EditCheck) -> ProgressUpdate:
        return ProgressUpdate("trying the edits of the script", None)

    def describe(self, task: EditCheck, measurement: SpeedMeasurement) -> str:
        return task.log_name

    def review(self, task: EditCheck, measurement: SpeedMeasurement) -> None:
        self.result = measurement

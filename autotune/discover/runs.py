"""Makes the short runs that find a command's knobs, on this machine, and plans its search."""

import contextlib
import math
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from autotune.discover.candidates import ConfigFile, best_config_file
from autotune.discover.checks import Changes
from autotune.discover.plan import Plan, command_for, entries, make_plan
from autotune.discover.quantities import CYCLE, UPDATES, quantities, training_of
from autotune.launch.flags import KEY
from autotune.records.measurements import SpeedMeasurement, Status, Timing, used_gpus
from autotune.records.text import settings
from autotune.runner.backend import OutOfTime
from autotune.runner.executor import Listener, ProgressUpdate
from autotune.runner.job import Job, TrainerCopy
from autotune.runner.local.backend import LocalBackend
from autotune.runner.tasks import SpeedTask
from autotune.space.load import DISCOVERY_LOG, MAX_CONFIG_BYTES, SUFFIXES, LoadedSpace, load_space
from autotune.space.request import DEFAULT_TARGET_BUDGET_SEC
from autotune.space.secret_keys import share_secrets
from autotune.store.disk import write_files

# After this many checks, no further one starts once this share of a budget of time is spent.
_SURE_CHECKS, _BUDGET_SHARE = 4, 1 / 3
_LEAST_BUDGET_SEC = 300.0
_STARTUP_TIMEOUT_SEC = 120.0
# A check needs only a few cycles, unless actors and a learner each go at their own pace.
_CHECK_SEC, _ASYNCHRONOUS_CHECK_SEC = 0.1, 2.0
# Short cycles may differ from each other, as where an actor is updated in every second one.
_CHECK_CYCLES, _LONG_CHECK_SEC = 30, 1.5
# A check that takes this many times as long as the baseline's run, and this long, has hung.
_HUNG_FACTOR, _HUNG_SEC = 4, 20.0


@dataclass(frozen=True)
class Discovery:
    plan: Plan
    baseline: SpeedMeasurement
    runs: int
    seconds: float


def discover(bare: LoadedSpace, folder: Path, listener: Listener) -> Discovery:
    """The logs go to ``folder``. The runs are isolated, as a search's are."""
    began = time.monotonic()
    with contextlib.closing(LocalBackend()) as backend, tempfile.TemporaryDirectory() as scratch:
        backend.notify = listener.notice
        backend.load_trainer(bare.code, folder)
        runs = _Runs(bare, backend, Path(scratch), listener)
        baseline, request = runs.baseline, bare.request
        plan = make_plan(
            baseline,
            runs.check,
            runs.config,
            runs.machine,
            gpus_used=len(used_gpus(runs.machine, baseline)),
            seeks_target=request.seeks_target,
            variables=request.environ,
        )
    return Discovery(plan, baseline, runs.count, time.monotonic() - began)


class _Runs:
    def __init__(
        self, bare: LoadedSpace, backend: LocalBackend, scratch: Path, listener: Listener
    ) -> None:
        self._bare, self._backend, self._scratch, self._listener = bare, backend, scratch, listener
        request, self.count = bare.request, 0
        began = time.monotonic()
        self.machine = backend.machine(None)
        self._timing = replace(
            request.measure.timing(self.machine),
            warmup_sec=0.0,
            least_cycles=1,
            startup_timeout_sec=request.measure.startup_timeout or _STARTUP_TIMEOUT_SEC,
        )
        self.baseline = self._run({}, self._timing, None, math.inf)
        if training_of(self.baseline).has_optimiser and UPDATES not in quantities(self.baseline):
            # No update yet, as while a replay buffer fills: run again, and wait for the first.
            waited = self._run({}, self._timing, expects_updates=True, limit_sec=math.inf)
            self.baseline = waited if waited.ok else self.baseline
        self.config = best_config_file(list(_config_files(bare, self.baseline)))
        # With no budget of time, a search takes at least a fresh run's time for each trial.
        budget_sec = (request.budget.most_trials or math.inf) * self.baseline.wall_sec
        budget_sec = (
            DEFAULT_TARGET_BUDGET_SEC
            if request.seeks_target
            else max(budget_sec, _LEAST_BUDGET_SEC)
        )
        self._last_start = began + _BUDGET_SHARE * (request.budget.time or budget_sec)

    def check(self, changes: Changes) -> SpeedMeasurement | None:
        if self.count > _SURE_CHECKS and time.monotonic() > self._last_start:
            return None
        seen = quantities(self.baseline)
        seconds = _ASYNCHRONOUS_CHECK_SEC if UPDATES in seen else _CHECK_SEC
        if CYCLE in seen:
            cycles_sec = _CHECK_CYCLES * seen[CYCLE] / self.baseline.rate
            seconds = max(cycles_sec if cycles_sec < _LONG_CHECK_SEC else 0.0, _CHECK_SEC)
        timing = replace(self._timing, duration_sec=seconds)
        limit_sec = max(_HUNG_FACTOR * self.baseline.wall_sec, _HUNG_SEC)
        return self._run(changes, timing, UPDATES in seen, limit_sec)

    def _run(
        self, changes: Changes, timing: Timing, expects_updates: bool | None, limit_sec: float
    ) -> SpeedMeasurement:
        number, experiment = self.count, self._with(changes).fit(self.machine)
        self.count += 1
        shown = settings({candidate.label: value for candidate, value in changes.items()})
        self._listener.started(ProgressUpdate(shown or "your command", None))
        deadline = time.monotonic() + limit_sec
        task = SpeedTask(
            config={},
            seed=0,
            timing=timing,
            log_name="",
            deadline=deadline,
            expects_updates=expects_updates,
        )
        invocation = experiment.invocation({}, 0, self._scratch / str(number), speed_trial=True)
        write_files(invocation)
        request, log = experiment.request, DISCOVERY_LOG.format(number)
        job = Job(
            task=task,
            copies=(TrainerCopy(experiment.space.values({}), invocation, 0, log),),
            gpus=experiment.gpus({}),
            counting=experiment.target.counting,
            output_format=experiment.target.output_format,
            steps_per_count=experiment.space.scale({}),
            longest_pause_sec=0.0,
            evaluation_functions=tuple(request.progress.evaluation),
            training_functions=tuple(request.progress.training),
            isolates=request.isolates,
            examines_task=True,
        )
        try:
            run = self._backend.measure(job)
        except OutOfTime:
            run = task.measurement(Status.TIMED_OUT, f"it was not training after {limit_sec:.0f} s")
        assert isinstance(run, SpeedMeasurement)
        return replace(run, log=log, reason=experiment.secrets.hide(run.reason))

    def _with(self, changes: Changes) -> LoadedSpace:
        request = self._bare.request
        if not changes:
            return self._bare
        names = {
            own.key if own.section == "tuner" else f"value_{n}": own
            for n, own in enumerate(changes)
        }
        keys = request.model_dump() | entries(names, self.config)
        keys["fixed"] |= {name: changes[own] for name, own in names.items()}
        if keys["config_file"]:
            keys["command"] = command_for(keys["command"], self.config)
        loaded = load_space(None, keys, Path(self._bare.code.workdir), needs_knobs=False)
        share_secrets(request, loaded.request)
        return loaded


def _config_files(bare: LoadedSpace, baseline: SpeedMeasurement) -> Iterator[ConfigFile]:
    """Those that the command names, and then those that a flag has by default."""
    facts, words = baseline.script, bare.request.command or []
    given = facts.settings if facts else ()
    # RL Zoo and Hydra read such files too, but take each value on the command line.
    if facts and (facts.zoo or any(own.key.endswith("=") for own in given)):
        return
    named: list[tuple[str, str | None]] = []
    flags = {own.value: own.key for own in given if isinstance(own.value, str)}
    for before, word in pairwise(words):
        flag, _, path = word.rpartition("=")
        # With no known parser, the word before a file is taken to be its flag.
        flag = flag or (before if before.startswith("-") and not given else "")
        key = flag if flag.startswith("-") else f"{flag}="
        named.append((path, flags.get(path) or (key if KEY.fullmatch(key) else None)))
    named += flags.items()
    for path, passed_by in named:
        file = Path(bare.code.workdir, path)
        if (
            path.lower().endswith(SUFFIXES)
            and os.path.isfile(file)
            and file.stat().st_size <= MAX_CONFIG_BYTES
        ):
            yield ConfigFile(
                path, passed_by, file.read_text(encoding="utf-8-sig", errors="replace")
            )

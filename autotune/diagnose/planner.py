"""Plans a diagnosis: one long run of the baseline, then short runs that each test one cause."""

import re
from collections.abc import Iterator
from dataclasses import replace

from autotune.agent.profiler import NO_TIMER_VARIABLE
from autotune.analysis.answer import speed_line
from autotune.analysis.trials import expects_updates
from autotune.diagnose import variants
from autotune.diagnose.variants import COPIES, follow_up_variants, variant_name
from autotune.errors import TrainerError
from autotune.records.measurements import Config, ProfileMeasurement
from autotune.records.settings import TUNER_KNOBS
from autotune.records.text import duration
from autotune.runner.executor import Planner, ProgressUpdate, RunState, baseline_error
from autotune.runner.tasks import ProfileTask

# The length of each short run, as a share of the main run's.
_FOLLOW_UP_SHARE = 1 / 6
# The share of the time that must be measured. A script that ends after that is still diagnosed.
_LEAST_SHARE = 1 / 4
# A trainer that has not begun to learn is watched for up to this many times as long.
_UPDATE_WAIT_FACTOR = 6
# It is not round, so as not to fall in step with a trainer's own timers.
_SAMPLE_INTERVAL_SEC, _MOST_SAMPLES = 0.00613, 20_000
_GROW_GPU_MEMORY = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def plan_diagnosis(state: RunState, seconds: float, copies: int) -> Iterator["_Diagnosis"]:
    state.listener.notice(
        f"Watching {duration(seconds)} of training, or up to "
        f"{duration(_UPDATE_WAIT_FACTOR * seconds)} if learning begins late. Short runs may "
        "follow, each of which starts the trainer again."
    )
    yield _Diagnosis(state, seconds, copies)


class _Diagnosis(Planner[ProfileTask, ProfileMeasurement]):
    def __init__(self, state: RunState, seconds: float, copies: int) -> None:
        self._state, self._experiment = state, state.run.experiment
        self._seconds, self._copies = seconds, copies
        self._follow_up_sec = max(_FOLLOW_UP_SHARE * seconds, self._experiment.timing.duration_sec)

    def next_task(self, node: str) -> ProfileTask | None:
        if not self._state.run.measurements:
            least_sec = min(_LEAST_SHARE * self._seconds, self._experiment.timing.duration_sec)
            # It does not wait for an update, since having none is a finding and not a failure.
            main = self._task({}, least_sec)
            return replace(
                main,
                watch_sec=self._seconds,
                expects_updates=False,
                update_wait_sec=_UPDATE_WAIT_FACTOR * self._seconds,
                sample_interval_sec=max(_SAMPLE_INTERVAL_SEC, self._seconds / _MOST_SAMPLES),
            )
        planned = self._variants_left()
        return self._task(planned[0], self._follow_up_sec) if planned else None

    def progress(self, task: ProfileTask) -> ProgressUpdate:
        left_sec = self._seconds
        if task.variant:
            main = self._state.run.measurements[0]
            run_sec = main.wall_sec - main.measured_sec + self._follow_up_sec
            left_sec = len(self._variants_left()) * run_sec
        return ProgressUpdate(variant_name(task.variant), left_sec)

    def describe(self, task: ProfileTask, measurement: ProfileMeasurement) -> str:
        return speed_line(variant_name(task.variant), measurement, {}, measurement.reason)

    def review(self, task: ProfileTask, measurement: ProfileMeasurement) -> None:
        if not task.variant and not measurement.ok:
            error = baseline_error(measurement, self._state.run.folder)
            if re.search("EINTR|[Ii]nterrupted system call", str(error)):
                advice = f"The profiler's signal may be the cause: set {NO_TIMER_VARIABLE}=1."
                raise TrainerError(f"{error}\n{advice}")
            raise error

    def _variants_left(self) -> list[Config]:
        main, *done = (m for m in self._state.run.measurements if isinstance(m, ProfileMeasurement))
        if any(COPIES in run.variant and not run.ok for run in done):  # more would fail too
            return []
        planned = follow_up_variants(self._experiment, main)
        if self._copies > 1:
            planned += [{COPIES: count} for count in range(1, self._copies + 1)]
        return planned[len(done) :]

    def _task(self, variant: Config, duration_sec: float) -> ProfileTask:
        space = self._experiment.space
        resources = {name: value for name, value in variant.items() if name in TUNER_KNOBS}
        config = space.config({**space.baseline, **resources})
        return ProfileTask(
            config={name: resources.get(name, value) for name, value in config.items()},
            seed=self._state.run.header.seed,
            timing=replace(self._experiment.timing, duration_sec=duration_sec),
            log_name="-".join(f"{k}-{v}".lower() for k, v in variant.items()) or "baseline",
            speed_trial=variant == variants.LATE_REGIME,
            expects_updates=expects_updates(self._state.run),
            variant=variant,
            copies=variant.get(COPIES, 1),
            resources=resources,
            environ=_GROW_GPU_MEMORY if variant == variants.NO_PREALLOCATION else {},
        )

"""Plans a diagnosis: one long run of the baseline, then short runs that each test one cause."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.config.experiment import Experiment
from autotune.config.space import Space
from autotune.errors import ConfigError
from autotune.execution.planner import Planner, ProgressUpdate, RunState, baseline_error
from autotune.execution.tasks import ProfileTask
from autotune.records import Config, ProfileMeasurement, SpeedMeasurement
from autotune.settings import TUNER_KNOBS
from autotune.text import duration
from autotune.workflows.diagnose.findings.gpus import reserves_memory, used_gpus
from autotune.workflows.diagnose.findings.memory import may_fill_memory
from autotune.workflows.diagnose.findings.scaling import MANY_CORES_FACTOR
from autotune.workflows.diagnose.findings.trend import DECAY_SHARE, excess_growth
from autotune.workflows.diagnose.variants import (
    COPIES,
    LATE_REGIME,
    NO_GPU,
    NO_PREALLOCATION,
    ONE_GPU,
    ONE_THREAD,
    variant_name,
)
from autotune.workflows.diagnose.windows import quarters
from autotune.workflows.trials import expects_updates
from autotune.workflows.wording import speed_line

# The length of each short run, as a share of the main run's.
_FOLLOW_UP_SHARE = 1 / 6
# The share of the time that must be measured. A script that ends after that is still diagnosed.
_LEAST_SHARE = 1 / 4
_GROW_GPU_MEMORY = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def plan_diagnosis(state: RunState, seconds: float, copies: int) -> Iterator["_Diagnosis"]:
    state.listener.notice(
        f"Watching {duration(seconds)} of training. Short runs may follow, each of which "
        "starts the trainer again."
    )
    yield _Diagnosis(state, seconds, copies)


def follow_up_variants(experiment: Experiment, main: SpeedMeasurement) -> list[Config]:
    """The short runs that would confirm or rule out what the main run suggests."""
    space, machine, variants = experiment.space, experiment.machine, []
    has_threads = space.values(main.config).get("num_threads") != 1
    if has_threads and main.metrics.get("cpu_cores", 0) >= MANY_CORES_FACTOR:
        variants.append(ONE_THREAD)
    if "CUDA_VISIBLE_DEVICES" not in experiment.request.environ:
        gpus = len(used_gpus(machine, main))
        variants += [own for own in (ONE_GPU, NO_GPU) if own["num_gpus"] < gpus]
    if reserves_memory(machine, main):
        variants.append(dict(NO_PREALLOCATION))
    has_late_regime = experiment.target.reads_speed_trial
    if has_late_regime is None:  # it may ignore speed_trial, so try it only if inference grew
        has_late_regime = excess_growth(main).get("inference", 0) >= DECAY_SHARE
    shows_trend = main.timeline and quarters(main.timeline)
    # A late regime may fill the whole buffer at once.
    if has_late_regime and shows_trend and not may_fill_memory(experiment, main):
        variants.append(dict(LATE_REGIME))
    return [variant for variant in variants if _can_run(space, variant)]


def _can_run(space: Space, variant: Config) -> bool:
    """False if a derived value has none, as when it divides by the number of GPUs."""
    try:
        space.scale(space.config({**space.baseline, **variant}))
    except ConfigError:
        return False
    return True


class _Diagnosis(Planner[ProfileTask, ProfileMeasurement]):
    def __init__(self, state: RunState, seconds: float, copies: int) -> None:
        self._state, self._experiment = state, state.run.experiment
        self._seconds, self._copies = seconds, copies
        self._follow_up_sec = max(_FOLLOW_UP_SHARE * seconds, self._experiment.timing.duration_sec)

    def next_task(self, node: str) -> ProfileTask | None:
        if not self._state.run.measurements:
            least_sec = min(_LEAST_SHARE * self._seconds, self._experiment.timing.duration_sec)
            # It does not wait for an update, since having none is a finding and not a failure.
            return replace(
                self._task({}, least_sec), watch_sec=self._seconds, expects_updates=False
            )
        variants = self._variants_left()
        return self._task(variants[0], self._follow_up_sec) if variants else None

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
            raise baseline_error(measurement, self._state.run.folder)

    def _variants_left(self) -> list[Config]:
        main, *done = (m for m in self._state.run.measurements if isinstance(m, ProfileMeasurement))
        if any(COPIES in run.variant and not run.ok for run in done):  # more would fail too
            return []
        variants = follow_up_variants(self._experiment, main)
        if self._copies > 1:
            variants += [{COPIES: count} for count in range(1, self._copies + 1)]
        return variants[len(done) :]

    def _task(self, variant: Config, duration_sec: float) -> ProfileTask:
        space = self._experiment.space
        resources = {name: value for name, value in variant.items() if name in TUNER_KNOBS}
        config = space.config({**space.baseline, **resources})
        return ProfileTask(
            config={name: resources.get(name, value) for name, value in config.items()},
            seed=self._state.run.header.seed,
            timing=replace(self._experiment.timing, duration_sec=duration_sec),
            log_name="-".join(f"{k}-{v}".lower() for k, v in variant.items()) or "baseline",
            speed_trial=variant == LATE_REGIME,
            expects_updates=expects_updates(self._state.run),
            variant=variant,
            copies=variant.get(COPIES, 1),
            resources=resources,
            environ=_GROW_GPU_MEMORY if variant == NO_PREALLOCATION else {},
        )

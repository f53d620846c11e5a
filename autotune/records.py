"""The frozen records that cross every seam.

``Machine``, ``Measurement`` and ``TrainerId`` are stored in run folders as they stand, so a field
may be added, with a default, but never renamed or given another meaning.
"""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Config = dict[str, Any]

GIB = 2**30
RATE = "env_steps_per_sec"
TRAINING_RATIOS = ("updates_per_step", "samples_per_step")
GPU_METRICS = ("gpu_util_pct", "gpu_util_peak_pct", "gpu_memory_gib", "gpu_joules_per_kstep")
METRICS = (RATE, *TRAINING_RATIOS, *GPU_METRICS, "cpu_cores", "ram_gib", "policy_lag")
PEAKS = ("gpu_util_peak_pct", "gpu_memory_gib", "ram_gib")

# Others' load that counts as a disturbance. An idle desktop stays well below both.
BUSY_CPU_PCT = 25.0  # of the cores that the trial may run on
BUSY_GPU_PCT = 10.0
# A CUDA context takes some hundreds of MiB. Less than this is a desktop's jitter.
CONTEXT_BYTES = 128 * 2**20
# The RAM that a kernel reports moves a little from boot to boot.
_SAME_RAM_SHARE = 0.05


class Status(StrEnum):
    OK = "ok"
    STOPPED_EARLY = "stopped_early"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out_of_memory"
    TIMED_OUT = "timed_out"
    NO_PROGRESS = "no_progress"


class Stage(StrEnum):
    EXPLORE = "explore"
    CONFIRM = "confirm"
    VERIFY = "verify"
    DIAGNOSE = "diagnose"


class Ending(StrEnum):
    """Of a learning run."""

    REACHED = "reached"
    TIME_UP = "time_up"
    FINISHED = "finished"  # the trainer ended by itself, short of the target
    FAILED = "failed"
    NO_RETURNS = "no_returns"


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str


@dataclass(frozen=True)
class Gpu:
    """A card that the user may use, and what others were doing on it before the search."""

    uuid: str
    name: str
    memory_gib: float | None = None
    util_before_pct: float | None = None
    memory_before_gib: float | None = None


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int  # usable ones: affinity and quota applied
    ram_gib: float
    gpus: tuple[Gpu, ...] = ()
    gpu_driver: str | None = None
    no_gpu_reason: str | None = None
    cpu_load_before_pct: float | None = None
    platform: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    ram_free_before_gib: float | None = None

    def differences(self, other: "Machine") -> dict[str, tuple[str, str]]:
        """In the hardware, by name: this machine's value, and the other's."""
        ours, theirs = self._hardware(), other._hardware()
        if abs(self.ram_gib - other.ram_gib) <= _SAME_RAM_SHARE * self.ram_gib:
            del ours["the RAM"]
        return {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]}

    def _hardware(self) -> dict[str, str]:
        return {
            "the CPU": self.cpu,
            "the count of usable cores": str(self.cores),
            "the list of GPUs": ", ".join(gpu.name for gpu in self.gpus) or "empty",
            "the RAM": f"{self.ram_gib:g} GiB",
        }


@dataclass(frozen=True)
class TrainerId:
    """What must stay the same for two measurements to be of one trainer."""

    name: str
    source_digest: str = ""


@dataclass(frozen=True)
class Trainer:
    """A pickle, or ``function`` of a ``module`` or a ``file``. A command has none of them."""

    id: TrainerId
    workdir: str
    function: str = ""
    module: str = ""
    file: str = ""
    pickled: bytes = b""
    source_files: tuple[str, ...] = ()  # which every trial reads anew
    import_name: str | None = None  # what `trainer:` would say, if anything can

    @property
    def is_built_in(self) -> bool:
        return bool(self.module) and not self.id.source_digest


@dataclass(frozen=True)
class Invocation:
    """What one run of a trainer is given, with every placeholder filled."""

    argv: tuple[str, ...] = ()  # empty for a function
    environ: dict[str, str] = field(default_factory=dict)  # beyond what it inherits
    folder: str | None = None  # the run's own, if it uses one
    files: dict[str, str] = field(default_factory=dict)  # to write there first, by name

    def shell_line(self) -> str:
        variables = (f"{name}={shlex.quote(value)}" for name, value in self.environ.items())
        return " ".join([*variables, shlex.join(self.argv)])


@dataclass(frozen=True)
class Timing:
    warmup_sec: float
    warmup_steps: int
    duration_sec: float
    startup_timeout_sec: float
    stall_timeout_sec: float
    stall_timeout_grows: bool


@dataclass(frozen=True)
class CardUse:
    """What one card did during one measurement."""

    uuid: str
    util_pct: float | None = None
    util_peak_pct: float | None = None
    memory_gib: float | None = None
    joules_per_kstep: float | None = None


@dataclass(frozen=True)
class Timeline:
    """A run from its first env step, cut at like points. Each column has a value for each cut.

    Counts and seconds are running totals. A column that was not measured is empty.
    """

    sec: tuple[float, ...]
    steps: tuple[float, ...]
    steady_from: int  # the cut at which the measured span starts
    first_update_sec: float | None = None
    cycle_steps: float = 0.0  # between like points
    phase_sec: dict[str, tuple[float, ...]] = field(default_factory=dict)
    cpu_sec: tuple[float, ...] = ()
    ram_gib: tuple[float, ...] = ()
    # Choices of actions: all of them, those that ran a network, and the time that the latter took.
    acts: tuple[tuple[float, float, float], ...] = ()
    # At the GPU's own readings, and not at the cuts: seconds, utilisation, updates so far.
    gpu_trace: tuple[tuple[float, float, float], ...] = ()


@dataclass(frozen=True)
class Goal:
    """What ends a learning run."""

    target_return: float | None  # None in the pilot, which finds out what can be reached
    limit_sec: float
    episodes: int  # over which the return is smoothed
    returns_within_sec: float | None = None  # where it is in doubt that any are reported
    pattern: str | None = None  # by which returns are read from the output


@dataclass(frozen=True)
class Learning:
    """How a learning run went. Its clock starts at the first env step."""

    goal: Goal
    ending: Ending
    seconds: float
    steps: int
    episodes: int
    startup_sec: float | None = None
    curve: tuple[tuple[float, int, float], ...] = ()  # seconds, env steps, smoothed return
    noise: float = 0.0  # the standard error of a smoothed return


@dataclass(frozen=True)
class Cutoff:
    """Figures at which a trial need not be measured to the end: all of these bounds together."""

    reason: str
    at_most: dict[str, float] = field(default_factory=dict)
    at_least: dict[str, float] = field(default_factory=dict)

    def applies(self, metrics: Mapping[str, float]) -> bool:
        known = {**dict.fromkeys(GPU_METRICS, 0.0), **metrics}  # a trial on the CPU uses no GPU
        below = (known.get(name, math.inf) <= bound for name, bound in self.at_most.items())
        above = (known.get(name, -math.inf) >= bound for name, bound in self.at_least.items())
        return all(below) and all(above)


@dataclass(frozen=True)
class Job:
    """A request for one measurement."""

    config: Config  # knobs and derived values
    fixed: Config
    stage: Stage
    round: int  # of confirmation or of verify, from 1; 0 while exploring and in a pilot
    seed: int
    invocation: Invocation
    gpus: tuple[str, ...] | None  # the cards given; None leaves the trainer all of them
    timing: Timing
    expects_updates: bool | None  # None until a measurement has shown whether they can be seen
    longest_pause_sec: float  # in earlier measurements
    log: str  # relative to the run folder
    patterns: dict[str, Any] | None = None  # a Format's fields, to read counters from the output
    scale: float = 1.0  # env steps per count in the output
    deadline: float | None = None  # on the monotonic clock; the job is abandoned there
    speed_trial: bool = True
    least_sec: float = 0.0  # from the first env step, however soon a rate is known
    goal: Goal | None = None  # makes it a learning run
    variant: Config = field(default_factory=dict)  # what a diagnosis changes from the baseline
    companions: tuple["Job", ...] = ()  # copies to run beside it
    repeat: int = 0  # as in Measurement
    node: str = ""
    cutoffs: tuple[Cutoff, ...] = ()
    spare_ram_share: float = 0.0  # of the machine's, where more than the usual must stay free

    def blank(self, status: Status, reason: str = "") -> "Measurement":
        """Its record, with no figures yet."""
        return Measurement(
            *(self.config, self.stage, self.round, self.seed, status, reason),
            log=self.log,
            variant=self.variant,
            repeat=self.repeat,
            node=self.node,
            learning=Learning(self.goal, Ending.FAILED, 0.0, 0, 0) if self.goal else None,
        )


@dataclass(frozen=True)
class Measurement:
    """One process run. What was not measured is absent from ``metrics``."""

    config: Config
    stage: Stage
    round: int
    seed: int
    status: Status
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    cards: tuple[CardUse, ...] = ()
    phase_share: dict[str, float] = field(default_factory=dict)  # seconds per measured second
    mean_return: float | None = None
    measured_sec: float = 0.0
    wall_sec: float = 0.0
    longest_pause_sec: float = 0.0
    warm_start: bool = False
    foreign_cores: float | None = None
    disturbance: str = ""  # what else was using the machine, if enough to matter
    started_at: str = ""
    log: str = ""
    processes: int = 0
    threads: int = 0
    # Where updates are made in processes that take no env step: the shares of one of those.
    learner_phase_share: dict[str, float] | None = None
    actors: int = 0  # processes that take env steps
    by_probe: bool = False  # which infers the phases, where a meter is told them
    timeline: Timeline | None = None
    learning: Learning | None = None
    variant: Config = field(default_factory=dict)
    copy_rates: tuple[float, ...] = ()  # of copies side by side; the metrics are of them all
    repeat: int = 0  # numbers a config's further runs while exploring, from 1
    node: str = ""  # of a cluster; empty on the tuner's own machine

    @property
    def ok(self) -> bool:
        """It gave figures, if only those of a short run."""
        return self.status in (Status.OK, Status.STOPPED_EARLY)

    @property
    def slot(self) -> tuple[int, int]:
        """A later run of the config in the same slot takes this one's place."""
        return self.round, self.repeat

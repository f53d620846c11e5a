"""Chooses the short runs that follow a diagnosis's main run.

A *variant* says how one of them differs from the baseline. Run folders store these values.
"""

from autotune.diagnose.findings import gpus, memory, scaling, trend
from autotune.diagnose.windows import quarters
from autotune.errors import ConfigError
from autotune.records.measurements import Config, SpeedMeasurement, used_gpus
from autotune.space.experiment import Experiment
from autotune.space.space import Space

COPIES = "copies"  # the key of a variant whose value is the number of copies
ONE_THREAD = {"num_threads": 1}
ONE_GPU = {"num_gpus": 1}
NO_GPU = {"num_gpus": 0}
NO_PREALLOCATION = {"unreserved": True}
LATE_REGIME = {"late": True}

_NAMES = (
    (ONE_THREAD, "1 thread"),
    (ONE_GPU, "1 GPU"),
    (NO_GPU, "CPU only"),
    (NO_PREALLOCATION, "no preallocation"),
    (LATE_REGIME, "late regime"),
)


def variant_name(variant: Config) -> str:
    if COPIES in variant:
        return "1 copy" if variant[COPIES] == 1 else f"{variant[COPIES]} copies"
    return next((name for known, name in _NAMES if known == variant), "baseline")


def follow_up_variants(experiment: Experiment, main: SpeedMeasurement) -> list[Config]:
    """The short runs that would confirm or rule out what the main run suggests."""
    space, machine, planned = experiment.space, experiment.machine, []
    has_threads = space.values(main.config).get("num_threads") != 1
    if has_threads and main.metrics.get("cpu_cores", 0) >= scaling.MANY_CORES_FACTOR:
        planned.append(ONE_THREAD)
    if "CUDA_VISIBLE_DEVICES" not in experiment.request.environ:
        used = len(used_gpus(machine, main))
        planned += [variant for variant in (ONE_GPU, NO_GPU) if variant["num_gpus"] < used]
    if gpus.reserves_memory(machine, main):
        planned.append(dict(NO_PREALLOCATION))
    has_late_regime = experiment.target.reads_speed_trial
    if has_late_regime is None:  # it may ignore speed_trial, so try it only if inference grew
        has_late_regime = trend.excess_growth(main).get("inference", 0) >= trend.DECAY_SHARE
    shows_trend = main.timeline and quarters(main.timeline)
    # A late regime may fill the whole buffer at once.
    if has_late_regime and shows_trend and not memory.may_fill_memory(experiment, main):
        planned.append(dict(LATE_REGIME))
    return [variant for variant in planned if _can_run(space, variant)]


def _can_run(space: Space, variant: Config) -> bool:
    """False if a derived value cannot be computed, as when it divides by the number of GPUs."""
    try:
        space.scale(space.config({**space.baseline, **variant}))
    except ConfigError:
        return False
    return True

"""The short runs by which a diagnosis tests what its main run suggests. Each has a *variant*."""

from autotune.analysis.findings.cards import reserves_memory, touched
from autotune.analysis.findings.course import DECAY_SHARE, excess_growth
from autotune.analysis.findings.memory import may_fill_memory
from autotune.analysis.findings.scaling import MANY_CORES_FACTOR
from autotune.analysis.stretches import quarters
from autotune.records import Config, Measurement
from autotune.space.problem import Problem
from autotune.space.space import Space

COPIES, LATE, UNRESERVED = "copies", "late", "unreserved"
ONE_THREAD, ONE_GPU, NO_GPU = {"num_threads": 1}, {"num_gpus": 1}, {"num_gpus": 0}


def suspicions(space: Space, main: Measurement) -> list[Config]:
    has_threads = {**space.fixed, **main.config}.get("num_threads") != 1
    cards = 0 if "CUDA_VISIBLE_DEVICES" in space.request.environ else len(touched(space, main))
    # Only a function may be deaf to it, so one is tried only on evidence. A late regime may fill
    # the whole buffer at once, so it is tried only where memory was seen not to grow.
    is_function = not space.built_in and not space.request.command
    suspect = not is_function or excess_growth(main).get("inference", 0) >= DECAY_SHARE
    suspect = suspect and bool(main.timeline and quarters(main.timeline))
    wanted: list[tuple[Config, bool]] = [
        (ONE_THREAD, has_threads and main.metrics.get("cpu_cores", 0) >= MANY_CORES_FACTOR),
        (ONE_GPU, cards > 1),
        (NO_GPU, cards > 0),
        ({UNRESERVED: True}, reserves_memory(space, main)),
        (
            {LATE: True},
            space.hears_of_speed_trials and suspect and not may_fill_memory(space, main),
        ),
    ]
    return [dict(variant) for variant, is_due in wanted if is_due and _can_run(space, variant)]


def describe(variant: Config) -> str:
    if COPIES in variant:
        return "1 copy" if variant[COPIES] == 1 else f"{variant[COPIES]} copies"
    names = (
        (ONE_THREAD, "1 thread"),
        (ONE_GPU, "1 GPU"),
        (NO_GPU, "CPU only"),
        ({UNRESERVED: True}, "no preallocation"),
        ({LATE: True}, "late regime"),
    )
    return next((name for known, name in names if known == variant), "baseline")


def _can_run(space: Space, variant: Config) -> bool:
    """A derived value may divide by the count of GPUs."""
    try:
        space.scale(space.config({**space.baseline, **variant}))
    except Problem:
        return False
    return True

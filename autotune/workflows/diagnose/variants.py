"""How a diagnosis's short runs differ from the baseline. Run folders store these values."""

from autotune.records import Config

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

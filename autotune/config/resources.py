"""The two knobs that the tuner applies to any trainer: ``num_gpus`` and ``num_threads``."""

from autotune.records import Config, Machine

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def machine_defaults(machine: Machine) -> Config:
    """What a trainer uses when the file does not name these knobs."""
    return {"num_gpus": min(len(machine.gpus), 1), "num_threads": machine.cores}


def assigned_gpus(values: Config, machine: Machine) -> tuple[str, ...] | None:
    """The UUIDs of the GPUs to give the trainer, or None if ``num_gpus`` is not named."""
    count = values.get("num_gpus")
    return None if count is None else tuple(gpu.uuid for gpu in machine.gpus[:count])


def environ(values: Config, machine: Machine) -> dict[str, str]:
    variables = {}
    if (gpus := assigned_gpus(values, machine)) is not None:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    if threads := values.get("num_threads"):
        variables |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
    return variables

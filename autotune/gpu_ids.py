"""Names a run's GPUs by their indices, for trainers that cannot read UUIDs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from autotune.invocation import Invocation

VISIBLE_GPUS, GPU_ORDER, BUS_ORDER = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PCI_BUS_ID"


class Numbered(Protocol):
    @property
    def uuid(self) -> str: ...

    @property
    def index(self) -> int | None: ...


def with_gpu_indices(invocation: Invocation, gpus: Iterable[Numbered]) -> Invocation:
    """The indices are nvidia-smi's, which CUDA follows only if it is told to.

    A list that names anything but whole GPUs by UUID, such as a MIG instance, stays as it is.
    """
    indices = {gpu.uuid: str(gpu.index) for gpu in gpus if gpu.index is not None}
    uuids = invocation.environ.get(VISIBLE_GPUS, "").split(",")
    if not all(uuid in indices for uuid in uuids):
        return invocation
    changes = {VISIBLE_GPUS: ",".join(indices[uuid] for uuid in uuids), GPU_ORDER: BUS_ORDER}
    return replace(invocation, environ=invocation.environ | changes)

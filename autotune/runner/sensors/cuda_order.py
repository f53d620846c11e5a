"""Asks CUDA in which order it numbers the GPUs. By default it puts the fastest first.

Starting CUDA spoils a process for forking, so this file runs as a process of its own.
"""

import ctypes
import os
import subprocess
import sys
import uuid

_TIMEOUT_SEC = 30


def cuda_order() -> list[str]:
    """The UUIDs of all GPUs, or nothing if CUDA does not answer."""
    environ = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-I", "-S", __file__]
    try:
        return subprocess.check_output(
            command, env=environ, text=True, stderr=subprocess.DEVNULL, timeout=_TIMEOUT_SEC
        ).split()
    except (OSError, subprocess.SubprocessError):
        return []


def _print_uuids() -> None:
    """Each of the driver's calls returns 0 or an error's number."""
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    for ordinal in range(count.value):
        device, found = ctypes.c_int(), ctypes.create_string_buffer(16)
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid(found, device):
            sys.exit(1)
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=found.raw)}\n")


if __name__ == "__main__":
    _print_uuids()

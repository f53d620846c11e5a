"""Settings of a whole process that slow all of its work, so that no one line shows their cost."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

ANOMALY, TRACEMALLOC, PYTHON_PROFILER = "anomaly_detection", "tracemalloc", "python_profiler"
TORCH_PROFILER, TORCH_THREADS, LAUNCH_BLOCKING = "torch_profiler", "torch_threads", "cuda_blocking"
EAGER_FUNCTIONS, NO_JIT, DEBUG_NANS = "eager_functions", "jax_disable_jit", "jax_debug_nans"


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _stop_anomaly_detection(torch: Any) -> None:
    torch.set_anomaly_enabled(False)
    torch.set_anomaly_enabled = lambda *_: None  # a `with` block would turn it on again


def _stop_python_profiler(_: Any) -> None:
    sys.setprofile(None)
    if monitoring := getattr(sys, "monitoring", None):  # cProfile uses it since 3.12
        monitoring.set_events(monitoring.PROFILER_ID, 0)


def _has_python_profiler(_: Any) -> bool:
    monitoring = getattr(sys, "monitoring", None)
    return bool(sys.getprofile() or (monitoring and monitoring.get_tool(monitoring.PROFILER_ID)))


# For each switch: the module that has it, its test, and what turns it off, if anything can.
_SWITCHES: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any], Any] | None]] = {
    ANOMALY: ("torch", lambda torch: torch.is_anomaly_enabled(), _stop_anomaly_detection),
    TRACEMALLOC: ("_tracemalloc", lambda module: module.is_tracing(), lambda module: module.stop()),
    PYTHON_PROFILER: ("sys", _has_python_profiler, _stop_python_profiler),
    TORCH_PROFILER: ("torch", lambda torch: torch.autograd._profiler_enabled(), None),
    TORCH_THREADS: (
        "torch",
        lambda torch: torch.get_num_threads() > _cores(),
        lambda torch: torch.set_num_threads(_cores()),
    ),
    LAUNCH_BLOCKING: (
        "torch",
        lambda torch: os.environ.get("CUDA_LAUNCH_BLOCKING") == "1" and torch.cuda.is_initialized(),
        None,
    ),
    EAGER_FUNCTIONS: (
        "tensorflow",
        lambda tf: tf.config.functions_run_eagerly(),
        lambda tf: tf.config.run_functions_eagerly(False),
    ),
    NO_JIT: (
        "jax",
        lambda jax: jax.config.jax_disable_jit,
        lambda jax: jax.config.update("jax_disable_jit", False),
    ),
    DEBUG_NANS: (
        "jax",
        lambda jax: jax.config.jax_debug_nans,
        lambda jax: jax.config.update("jax_debug_nans", False),
    ),
}
CAN_BE_TURNED_OFF = {name for name, (_, _, stop) in _SWITCHES.items() if stop}


def that_are_on() -> list[str]:
    """Call it in the main thread, since some switches belong to a thread."""
    found = []
    for name, (library, is_on, _) in _SWITCHES.items():
        module = sys.modules.get(library)
        with contextlib.suppress(Exception):  # another version may lack the switch
            is_ready = module and not getattr(module.__spec__, "_initializing", False)
            if is_ready and is_on(module):
                found.append(name)
    return found


def turn_off() -> None:
    for name in that_are_on():
        library, _, stop = _SWITCHES[name]
        if stop:
            stop(sys.modules[library])

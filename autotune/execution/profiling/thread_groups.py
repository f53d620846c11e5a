"""Groups a run's threads by what they work for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from autotune.agent.profiler.thread_owners import DATASET, REVERB, TENSORFLOW
from autotune.execution.profiling.process_files import ProcessProfile
from autotune.execution.sensors.threads import ThreadUse
from autotune.stack_profile import BACKGROUND_THREADS, TRAINING_THREADS, ThreadGroup

# By the start of the name that a library gives its threads. The system keeps 15 characters of it.
_OWNERS = {
    "pt_(?!main)": "torch's",
    "cuda": "CUDA's",
    "tf_XLA": "XLA's pools",
    "tf_data|tf_iterator|tf_prefetch": DATASET,
    "grpc|default-execut|resolver-execut|timer_manager|event_engine|nexting_thread": "gRPC's",
    "tf_": TENSORFLOW,
}
_UNNAMED = "unnamed pools, such as OpenMP's"


def thread_groups(
    uses: Mapping[int, ThreadUse], processes: Sequence[ProcessProfile]
) -> tuple[ThreadGroup, ...]:
    """The profiler's own threads are left out."""
    pythons: dict[int, str] = {}
    started_by: dict[int, str] = {}
    for process in processes:
        working = {*process.latest["stepping"], *process.latest["updating"]}
        started_by |= dict(process.latest["owners"])
        for native, thread in process.latest["threads"]:
            is_main = thread == process.latest["main"]
            usual = "other processes' main threads" if is_main else BACKGROUND_THREADS
            pythons[native] = TRAINING_THREADS if thread in working else usual
    samplers = {process.latest["sampler"] for process in processes}
    inherited = {uses[native].name for native in pythons if native in uses}  # from their creator
    cores: dict[str, list[float]] = defaultdict(list)
    for native, use in uses.items():
        name = "" if use.name in inherited else use.name
        owner = pythons.get(native) or _by_name(name) or started_by.get(native)
        if owner == "gRPC's" and REVERB in started_by.values():
            owner = REVERB
        if native not in samplers:
            cores[owner or re.sub(r"[\W\d_]+$", "", name) or _UNNAMED].append(use.cores)
    return tuple(ThreadGroup(name, len(own), round(sum(own), 3)) for name, own in cores.items())


def _by_name(name: str) -> str | None:
    return next((owner for start, owner in _OWNERS.items() if re.match(start, name)), None)

"""Groups a run's threads by what they work for."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from autotune.execution.profiling.process_files import ProcessProfile
from autotune.execution.sensors.threads import ThreadUse
from autotune.stack_profile import BACKGROUND_THREADS, TRAINING_THREADS, ThreadGroup

# By the start of the name that a library gives its threads. The system keeps 15 characters of it.
_OWNERS = {
    "pt_": "torch's",
    "cuda": "CUDA's",
    "tf_XLA": "XLA's pools",
    "tf_data|tf_iterator|tf_prefetch": "the dataset's (tf.data)",
    "tf_(Sampler|Table|.*Worker|Insert|Read|Confirm|Stream)": "Reverb's",
    "grpc|default-execut|resolver-execut|timer_manager|event_engine": "gRPC's",
    "tf_": "TensorFlow's pools",
}
_UNNAMED = "unnamed pools, such as OpenMP's"


def thread_groups(
    uses: Mapping[int, ThreadUse], processes: Sequence[ProcessProfile]
) -> tuple[ThreadGroup, ...]:
    """The profiler's own threads are left out."""
    known: dict[int, str] = {}
    for process in processes:
        working = {*process.latest["stepping"], *process.latest["updating"]}
        for native, thread in process.latest.get("threads", ()):
            is_main = thread == process.latest["main"]
            usual = "other processes' main threads" if is_main else BACKGROUND_THREADS
            known[native] = TRAINING_THREADS if thread in working else usual
    samplers = {process.latest.get("sampler") for process in processes}
    cores: dict[str, list[float]] = defaultdict(list)
    for native, use in uses.items():
        if native not in samplers:
            cores[known.get(native) or _owner(use.name)].append(use.cores)
    return tuple(ThreadGroup(name, len(own), round(sum(own), 3)) for name, own in cores.items())


def _owner(name: str) -> str:
    if not name or re.match("python|pt_main", name):  # a thread inherits its creator's name
        return _UNNAMED
    named = (owner for start, owner in _OWNERS.items() if re.match(start, name))
    return next(named, re.sub(r"[\W\d_]+$", "", name) or _UNNAMED)

"""Gives an update the time for which a later line waited for it to end on the GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.agent.profiler import GPU_UPDATE, GPU_WAIT, PROBE
from autotune.execution.profiling.process_files import ProcessProfile, RawStack
from autotune.execution.profiling.source import Sources
from autotune.stack_profile import GpuSync
from autotune.text import significant

Seconds = dict[RawStack, NDArray[np.float64]]  # in each part of the run


def with_waits_for_updates(process: ProcessProfile, seconds: Seconds) -> Seconds:
    """Of one thread. No line gives up more time than its samples have."""
    whole_sec = sum(float(own.sum()) for own in seconds.values())
    waits: dict[object, float] = defaultdict(float)
    for stack, _, update_sec in _calls(process):
        waits[_path(stack)] += whole_sec * update_sec / process.examination["gpu"]["seconds"]
    for path, waited_sec in waits.items():
        stacks = [own for own in seconds if not own.beneath and _path(own) == path]
        if sampled_sec := sum(float(seconds[own].sum()) for own in stacks):
            share = min(waited_sec / sampled_sec, 1.0)
            for stack in stacks:
                sampled = seconds.pop(stack)
                parts = {GPU_UPDATE: share, GPU_WAIT: 1 - share}
                seconds |= {stack._replace(beneath=k): x * sampled for k, x in parts.items() if x}
    return seconds


def gpu_syncs(processes: Sequence[ProcessProfile], sources: Sources) -> tuple[GpuSync, ...] | None:
    """The most frequent first. None if no process could be watched for them."""
    watched = [own for own in processes if own.examination.get("gpu")]
    if not watched:
        return None
    counts: Counter[tuple[str, int, str]] = Counter()
    steps_per_sec = 0.0
    for process in watched:
        facts = process.examination["gpu"]
        steps_per_sec += facts["steps"] / facts["seconds"]
        for stack, runs, _ in _calls(process):
            if line := next((frame for frame in stack.frames[::-1] if frame.is_own), None):
                beneath = "" if stack.frames[-1].is_own else stack.frames[-1].function
                counts[line.file, line.line, beneath] += runs / facts["seconds"]
    return tuple(
        GpuSync(
            sources[file].line(line),
            beneath,
            significant(per_sec),
            significant(per_sec / steps_per_sec) if steps_per_sec else None,
        )
        for (file, line, beneath), per_sec in counts.most_common()
    )


def _calls(process: ProcessProfile) -> Iterator[tuple[RawStack, int, float]]:
    for number, runs, update_sec in (process.examination.get("gpu") or {}).get("calls", ()):
        if process.stacks[number].beneath != PROBE:
            yield process.stacks[number], runs, update_sec


def _path(stack: RawStack) -> tuple[tuple[str, int | str], ...]:
    """A sample may be taken some lines after the call, so in a library the function is enough."""
    return tuple((own.file, own.line if own.is_own else own.function) for own in stack.frames)

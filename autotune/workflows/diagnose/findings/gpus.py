"""Findings about what one run did with its GPUs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from autotune.config.experiment import Experiment
from autotune.records import CONTEXT_BYTES, GIB, Gpu, GpuUse, Machine, SpeedMeasurement
from autotune.text import duration, figure, percent, sentences
from autotune.workflows.finding import Finding, Severity

# A peak this high, and this many times the mean, is what people notice in nvidia-smi.
BURST_PEAK_PCT, BURST_FACTOR = 40.0, 3.0
_LEAST_SPIKES = 3
_NVML_LAG_SEC = 1.0  # its readings look back for up to this long
_TIED_SHARE = 0.75  # of the spikes, that must come with a burst of updates
# JAX takes 75% of a GPU at its start, and TensorFlow nearly all.
RESERVING_SHARE = 0.7


def used_gpus(machine: Machine, run: SpeedMeasurement) -> list[GpuUse]:
    """The GPUs that the run used. One that gives no memory reading is assumed to be used."""
    return [
        use
        for use in run.gpus
        if use.memory_gib is None or use.memory_gib * GIB >= CONTEXT_BYTES or _worked(machine, use)
    ]


def reserves_memory(machine: Machine, run: SpeedMeasurement) -> bool:
    sizes = ((use.memory_gib, gpu_of(machine, use).memory_gib) for use in run.gpus)
    return any(held and total and held >= RESERVING_SHARE * total for held, total in sizes)


def gpu_unused(
    experiment: Experiment, run: SpeedMeasurement, of_all: bool = False
) -> Iterator[Finding]:
    """Checks the GPUs that ``num_gpus`` gave, or else every GPU if ``of_all`` or none was used."""
    machine, given = experiment.machine, experiment.gpus(run.config)
    if run.chose_gpus:
        return
    used = used_gpus(machine, run)
    if given is None and (of_all or not run.gpus):
        given = tuple(gpu.uuid for gpu in machine.gpus)
    # Only its memory shows for sure that a GPU is unused, and in a MIG container that is unknown.
    readable = {gpu.uuid for gpu in machine.gpus if gpu.memory_gib is not None}
    untouched = (set(given or ()) & readable) - {use.uuid for use in used}
    # A small network's work can round to 0%, so that means idle only if another GPU shows work.
    some_work = any(_worked(machine, use) for use in used)
    idle = {use.uuid for use in used if some_work and use.util_peak_pct == 0}
    if not (untouched or idle):
        return
    names = {gpu.uuid: f"GPU {index} ({gpu.name})" for index, gpu in enumerate(machine.gpus)}
    parts = []
    if untouched:
        listed = ", ".join(name for uuid, name in names.items() if uuid in untouched)
        parts.append(f"The trainer never touched {listed}.")
    if idle:
        listed = ", ".join(name for uuid, name in names.items() if uuid in idle)
        parts.append(f"It holds memory on {listed}, but ran nothing there.")
    advice = "If it should, check its device setting, and that its framework is a CUDA build."
    if used:
        advice = f"It works on {len(used) - len(idle)}. Give the others runs or ranks of their own."
    evidence = {"untouched_gpus": len(untouched), "idle_gpus": len(idle)}
    yield Finding("gpu_unused", sentences(*parts, advice), evidence)


def bursty_gpu(run: SpeedMeasurement, suggests_more_envs: bool = True) -> Iterator[Finding]:
    mean, line = run.metrics.get("gpu_util_pct"), run.timeline
    if mean is None or line is None:
        return
    trace = [row for row in line.gpu_trace if row[0] >= line.sec[line.steady_from]]
    peak = max((util for _, util, _ in trace), default=0.0)
    spikes = _starts([(sec, util >= (mean + peak) / 2) for sec, util, _ in trace])
    if peak < max(BURST_PEAK_PCT, BURST_FACTOR * mean) or len(spikes) < _LEAST_SPIKES:
        return
    bursts = _starts([(a[0], b[2] - a[2] >= 1) for a, b in pairwise(line.gpu_trace)])
    step_sec = median(b[0] - a[0] for a, b in pairwise(trace))
    # A single long update is counted as it ends, so a burst may also seem to follow its spike.
    tied = sum(any(-3 * step_sec <= at - b <= _NVML_LAG_SEC for b in bursts) for at in spikes)
    period_sec = median(later - earlier for earlier, later in pairwise(spikes))
    facts = (
        f"The GPU averages {mean:.0f}%, with spikes to {peak:.0f}% every {duration(period_sec)}."
    )
    if follows_updates := tied >= _TIED_SHARE * len(spikes):
        example = ", as with more envs," if suggests_more_envs else ""
        cause = (
            f"{tied} of the {len(spikes)} spikes come with a burst of updates, and between them "
            "the GPU waits while steps are collected. This is normal for a trainer that takes "
            f"turns. Only faster collecting{example} shortens the gaps."
        )
    elif trace[-1][2]:
        cause = "They do not follow the updates. Look for an evaluation, or another process."
    else:
        cause = "No update was seen to compare them with."
    evidence = {"gpu_util_pct": mean, "gpu_util_peak_pct": peak, "period_sec": period_sec}
    severity = Severity.NORMAL if follows_updates else None
    yield Finding("bursty_gpu", f"{facts} {cause}", evidence, own_severity=severity)


def gpu_memory_reserved(
    machine: Machine, run: SpeedMeasurement, unreserved: SpeedMeasurement | None = None
) -> Iterator[Finding]:
    """``unreserved`` is a run with the frameworks' preallocation turned off."""
    held = run.metrics.get("gpu_memory_gib")
    if held is None or not reserves_memory(machine, run):
        return
    total = sum(gpu_of(machine, use).memory_gib or 0 for use in run.gpus)
    facts = f"The trainer holds {figure(held)} GiB of GPU memory, {percent(held / total)} of all."
    switches = "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false"
    needed = unreserved.metrics.get("gpu_memory_gib") if unreserved else None
    if needed is None:
        more = f"It may need far less: TensorFlow and JAX reserve that unless you set {switches}."
    elif needed < RESERVING_SHARE * held:
        more = f"That is reserved, not needed. It ran in {figure(needed)} GiB with {switches}."
    else:
        more = (
            "Turning off TensorFlow's and JAX's preallocation changed little. Look for the "
            "script's own memory setting; in torch, see torch.cuda.max_memory_allocated()."
        )
    evidence = {"held_gib": held, "needed_gib": needed}
    yield Finding("gpu_memory_reserved", f"{facts} {more}", evidence)


def gpu_of(machine: Machine, use: GpuUse) -> Gpu:
    return next((gpu for gpu in machine.gpus if gpu.uuid == use.uuid), Gpu(use.uuid, "?"))


def _worked(machine: Machine, use: GpuUse) -> bool:
    """A desktop's own load varies, so the utilisation must be over twice what it was before."""
    return (use.util_pct or 0) > 2 * (gpu_of(machine, use).util_before_pct or 0)


def _starts(flags: Sequence[tuple[float, bool]]) -> list[float]:
    """When each series of true flags begins."""
    return [sec for (_, was), (sec, now) in pairwise([(0.0, False), *flags]) if now and not was]

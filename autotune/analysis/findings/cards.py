"""What one run did with its GPUs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from autotune.analysis.findings.finding import Finding
from autotune.records import CONTEXT_BYTES, GIB, CardUse, Gpu, Measurement
from autotune.space.space import Space
from autotune.text import duration, figure, percent

# A peak this high, and this many times the mean, is what people notice in nvidia-smi.
BURST_PEAK_PCT, BURST_FACTOR = 40.0, 3.0
_LEAST_SPIKES = 3
_NVML_LAG_SEC = 1.0  # its readings look back for up to this long
_TIED_SHARE = 0.75  # of the spikes, that must come with a burst of updates
# JAX takes 75% of a card at its start, and TensorFlow nearly all.
RESERVING_SHARE = 0.7


def touched(space: Space, run: Measurement) -> list[CardUse]:
    """The cards that the run used. One that gives no readings is taken to be."""
    return [
        card
        for card in run.cards
        if card.memory_gib is None or card.memory_gib * GIB >= CONTEXT_BYTES or _worked(space, card)
    ]


def reserves_memory(space: Space, run: Measurement) -> bool:
    sizes = ((card.memory_gib, _gpu(space, card).memory_gib) for card in run.cards)
    return any(held and total and held >= RESERVING_SHARE * total for held, total in sizes)


def gpu_unused(space: Space, run: Measurement, of_all: bool = False) -> Iterator[Finding]:
    """Of the cards given by ``num_gpus``; or else of all, if asked or if it used none."""
    gpus, used = space.machine.gpus, touched(space, run)
    given = space.gpus(run.config)
    if given is None and (of_all or not run.cards):
        given = tuple(gpu.uuid for gpu in gpus)
    untouched = set(given or ()) - {card.uuid for card in used}
    # A small net can round to 0%. That is known to mean no work only beside a card that shows some.
    some_work = any(_worked(space, card) for card in used)
    idle = {card.uuid for card in used if some_work and card.util_peak_pct == 0}

    def names(uuids: set[str]) -> str:
        return ", ".join(f"GPU {n} ({g.name})" for n, g in enumerate(gpus) if g.uuid in uuids)

    evidence = [f"The trainer never touched {names(untouched)}."] * bool(untouched)
    evidence += [f"It holds memory on {names(idle)}, but ran nothing there."] * bool(idle)
    if evidence and used:
        advice = f"It works on {len(used) - len(idle)}. Give the others runs or ranks of their own."
        yield Finding("gpu_unused", " ".join([*evidence, advice]))
    elif evidence:
        advice = "If it should, check its device setting, and that its framework is a CUDA build."
        yield Finding("gpu_unused", " ".join([*evidence, advice]))


def bursty_gpu(run: Measurement) -> Iterator[Finding]:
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
    period = duration(median(later - earlier for earlier, later in pairwise(spikes)))
    evidence = f"The GPU averages {mean:.0f}%, with spikes to {peak:.0f}% every {period}."
    if tied >= _TIED_SHARE * len(spikes):
        cause = (
            f"{tied} of the {len(spikes)} spikes come with a burst of updates, and between them "
            "the card waits while steps are collected. This is normal for a trainer that takes "
            "turns. Only faster collecting, as with more envs, shortens the gaps."
        )
    elif trace[-1][2]:
        cause = "They do not follow the updates. Look for an evaluation, or another process."
    else:
        cause = "No update was seen to compare them with."
    yield Finding("bursty_gpu", f"{evidence} {cause}")


def gpu_memory_reserved(
    space: Space, run: Measurement, unreserved: Measurement | None = None
) -> Iterator[Finding]:
    """``unreserved`` is a run with the frameworks' preallocation turned off."""
    held = run.metrics.get("gpu_memory_gib")
    if held is None or not reserves_memory(space, run):
        return
    total = sum(_gpu(space, card).memory_gib or 0 for card in run.cards)
    evidence = (
        f"The trainer holds {figure(held)} GiB of GPU memory, {percent(held / total)} of all."
    )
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
    yield Finding("gpu_memory_reserved", f"{evidence} {more}")


def _gpu(space: Space, card: CardUse) -> Gpu:
    return next((gpu for gpu in space.machine.gpus if gpu.uuid == card.uuid), Gpu(card.uuid, "?"))


def _worked(space: Space, card: CardUse) -> bool:
    """A desktop's load wanders, so it must have doubled."""
    return (card.util_pct or 0) > 2 * (_gpu(space, card).util_before_pct or 0)


def _starts(flags: Sequence[tuple[float, bool]]) -> list[float]:
    """When each stretch of true flags begins."""
    return [sec for (_, was), (sec, now) in pairwise([(0.0, False), *flags]) if now and not was]

"""The finding about how much a GPU works, what it waits for, and the lines that wait for it."""

from collections.abc import Iterator

from autotune.agent.profiler import GPU_UPDATE, PROBE
from autotune.records import SpeedMeasurement
from autotune.stack_profile import GpuSync
from autotune.text import figure, percent, sentences
from autotune.workflows.diagnose.attribution import Attribution
from autotune.workflows.diagnose.phases import PHASE_NAMES
from autotune.workflows.diagnose.places import grouped, location, quoted
from autotune.workflows.finding import Evidence, Finding

_BUSY_PCT = 80.0
_LEAST_SHARE, _MOST_LINES = 0.05, 3


def gpu_waits(run: SpeedMeasurement, found: Attribution) -> Iterator[Finding]:
    syncs = found.profile.gpu_syncs
    if syncs is None:
        return
    util = run.metrics.get("gpu_util_pct")
    for_updates = found.share(own for own in found.limiting if own.beneath == GPU_UPDATE)
    parts = ["The GPU's utilisation could not be read."]
    if util is not None:
        parts = [f"The GPU runs kernels for {util:.0f}% of the time."]
        parts += [_meanwhile(found, 1 - util / 100)] if util < _BUSY_PCT else []
    if for_updates >= _LEAST_SHARE:
        parts.append(
            f"For {percent(for_updates)} of the time, a later line waits for an update to end on "
            "the GPU. That is counted as learning, and removing the line would only move the wait."
        )
    if syncs:
        listed = "; ".join(map(_described, syncs[:_MOST_LINES]))
        more = f"; and {len(syncs) - _MOST_LINES} more" if syncs[_MOST_LINES:] else ""
        parts.append(
            f"These calls copy to or from the GPU, or read a value, and so wait for it: {listed}"
            f"{more}. Where the CPU does not need the value at once, keep it on the GPU."
        )
    else:
        parts.append("No line of yours was seen to wait for it.")
    evidence: Evidence = {"gpu_util_pct": util, "share_waiting_for_updates": for_updates}
    evidence["syncs_per_sec"] = sum(own.per_sec for own in syncs)
    place = location(syncs[0].line) if syncs else None
    yield Finding("gpu_waits", sentences(*parts), evidence, place)


def _meanwhile(found: Attribution, idle_share: float) -> str:
    outside = [own for own in found.limiting if not own.is_network and own.beneath != PROBE]
    shares = {own[0].phase: found.share(own) for own in grouped(outside, lambda own: own.phase)}
    named = [
        f"{PHASE_NAMES.get(phase, phase)} ({percent(share)})"
        for phase, share in shares.items()
        if share >= _LEAST_SHARE
    ]
    facts = f"Outside the network, the time goes to {', '.join(named)}." if named else ""
    if (rest := idle_share - found.share(outside)) >= _LEAST_SHARE:
        facts += (
            f" For at least {percent(rest)} of the time it idles inside the network's calls, while "
            "Python launches small kernels. Larger batches, torch.compile or CUDA graphs shorten "
            "that."
        )
    return facts.strip()


def _described(sync: GpuSync) -> str:
    within = f", in `{sync.beneath}`" if sync.beneath else ""
    often = f"{figure(sync.per_sec)} times a second"
    if sync.per_step is not None and sync.per_step >= 0.1:
        often = f"{figure(sync.per_step)} times per env step"
    return f"{quoted(sync.line)}{within}, {often}"

"""The finding about a network that takes far longer than those of most RL trainers."""

from collections.abc import Iterator

from autotune.agent.counters import EVALUATION
from autotune.records import SpeedMeasurement
from autotune.text import figure, percent
from autotune.workflows.diagnose import phases
from autotune.workflows.diagnose.attribution import Attribution, line_key
from autotune.workflows.diagnose.places import Place, grouped, mention, place_of, quoted
from autotune.workflows.finding import Evidence, Finding, Severity

# The usual network for Atari has 1.7 million weights.
_MANY_WEIGHTS, _NETWORK_SHARE, _SLOW_PASS_SEC = 2_500_000, 0.6, 0.001
_SLOW_UPDATE_SEC = 0.005


def heavy_network(run: SpeedMeasurement, found: Attribution) -> Iterator[Finding]:
    """A large network may be meant, so it is no problem. But such a run is not called healthy."""
    samples = [own for own in found.limiting if own.is_network and own.phase != EVALUATION]
    lines = [own for own in samples if own.line and line_key(own.line) not in found.loop_lines]
    weights = (run.script.training.weights if run.script else None) or 0
    choosing = (own for own in lines if own.phase == "inference")
    acting = grouped(choosing, lambda own: own.line and line_key(own.line))
    share, updates = found.share(samples), run.metrics.get("updates_per_step")
    fills_cpu = share >= _NETWORK_SHARE and not run.gpus
    is_slow = fills_cpu and updates and share / run.rate / updates >= _SLOW_UPDATE_SEC
    if is_slow and (line := mention(found.profile, ("autocast", "half"))):
        place = Place(line, "")
        facts = (
            f"The network takes {percent(share)} of the time on the CPU, and {quoted(line)}, may "
            "run it in half precision. Most CPUs are far slower in that than in float32."
        )
    elif fills_cpu and weights >= _MANY_WEIGHTS:
        place = place_of(found, lines or samples)
        facts = (
            f"The network has {weights:,} weights, and takes {percent(share)} of the time on the "
            f"CPU. {place.subject} runs it. Check that its size is meant: a layer after "
            "convolutions with no stride, or on whole frames or a one-hot state, is easily far too "
            "wide."
        )
    elif acting and (share := found.share(acting[0])) >= _NETWORK_SHARE:
        place = place_of(found, acting[0])
        runs = place.counted.per_step if place.counted else None
        call_sec = share / run.rate / runs if runs else 0.0
        if call_sec < _SLOW_PASS_SEC:
            return
        facts = (
            f"{place.subject} takes {percent(share)} of the time, and {figure(1e3 * call_sec)} ms "
            "for each choice of actions. Check that it gets only the newest input, and not the "
            "whole history, and that its size is meant."
        )
    else:
        return
    evidence: Evidence = {"kind": "network", "share_of_time": share, "weights": weights or None}
    evidence["possible_gain"] = phases.max_gain(share)
    yield Finding("slow_line", facts, evidence, place.location, Severity.INFO)

"""The finding that nothing is wrong, with what tuning could still gain."""

from collections.abc import Iterator, Sequence

from autotune.analysis.finding import Finding
from autotune.diagnose import phases
from autotune.diagnose.activities import COSTLY_SHARE
from autotune.diagnose.ranking import attribution_of
from autotune.diagnose.windows import quarters
from autotune.records.measurements import SpeedMeasurement
from autotune.records.text import percent, sentences, times

_LEAST_SHARE = 0.15
_TUNING = {
    "inference": "more envs at once",
    "learn": "fewer and larger updates",
}


def healthy(run: SpeedMeasurement, others: Sequence[Finding]) -> Iterator[Finding]:
    """Reports that nothing is wrong, but only if the run was profiled and made updates."""
    shares = phases.phase_split([run])
    if not attribution_of(run) or "updates_per_step" not in run.metrics or run.probe_error:
        return
    costs = (other.evidence.get("share_of_time") for other in others if other.code == "slow_line")
    is_costly = sum(share for share in costs if isinstance(share, float)) >= COSTLY_SHARE
    if is_costly or any(other.is_problem for other in others):
        return
    has_trend = run.timeline and quarters(run.timeline)
    causes = "line, switch or growth" if has_trend else "line or switch"
    facts = f"Nothing is wrong: no {causes} wastes much of the time."
    split = shares.limiting_side if shares else {}
    tunable = {name: split[name] for name in _TUNING if split.get(name, 0) >= _LEAST_SHARE}
    parts = [
        f"{phases.PHASE_NAMES[name]} ({percent(share)} of the time) by {_TUNING[name]}"
        for name, share in tunable.items()
    ]
    gain = phases.max_gain(sum(tunable.values()) * (1 - run.evaluation_share)) if parts else None
    outlook = ""
    if parts:
        most = f", for {times(gain)} the steps per second at most" if gain else ""
        outlook = (
            f"Tuning could still shorten {', and '.join(parts)}{most}. That changes how it learns, "
            "so search for the time to a return."
        )
    yield Finding("healthy", sentences(facts, outlook), {"most_gain_by_tuning": gain})

"""Tells which advice on speed the learning runs have refuted.

Finalists differ in several knobs at once. So a change counts as refuted only if verify has tried
it, and no config that makes it reached the target sooner.
"""

import re
from collections.abc import Callable, Sequence

from autotune.analysis.trials import Trial
from autotune.diagnose.findings.bottleneck import Change
from autotune.space.values import is_number
from autotune.tuning.search.analysis import SearchResult, TimeToTarget
from autotune.tuning.updates import ALIKE_UPDATES, update_growth

# No run measures these counts, so they are known by the names that the frameworks give them.
_ENV_COUNT = re.compile(
    r"(.*[._-])?(n|num|total)[_-]?(\w+_)?(envs?|actors|workers|runners|parallel|agents)(_per_\w+)?"
    r"|(.*[.])?(envs|actors|workers)",
    re.IGNORECASE,
)
_NOT_TRAINING = re.compile("eval|test|learner|loader", re.IGNORECASE)


def refuted_changes(result: SearchResult, trial: Trial) -> set[Change]:
    """The changes to this trial that verify has tried in vain."""
    own = [time for time in result.times_to_target if time.trial.number == trial.number]
    tried = tried_changes(result, trial)
    return {change for change, times in tried.items() if own and _no_sooner(times, own)}


def tried_changes(result: SearchResult, trial: Trial) -> dict[Change, list[TimeToTarget]]:
    """The changes to this trial that verify has tried, with the configs that make each."""
    space = result.experiment.space
    env_counts = [
        n for n in trial.config if _ENV_COUNT.fullmatch(n) and not _NOT_TRAINING.search(n)
    ]
    makes: dict[Change, Callable[[Trial], bool]] = {
        Change.MORE_ENVS: lambda other: _has_more(other, trial, env_counts),
        Change.LARGER_UPDATES: lambda other: update_growth(space, other, trial) > ALIKE_UPDATES,
        Change.REPLAY_THREADS: lambda other: _has_more(other, trial, ["replay_threads"]),
    }
    times = result.times_to_target
    tried = {change: [t for t in times if is_made(t.trial)] for change, is_made in makes.items()}
    return {change: own for change, own in tried.items() if own}


def refutes_edge(result: SearchResult, fastest: Trial, knob: str) -> bool:
    """True if the fastest trial's value of this knob brought the target no sooner than others."""
    times = [time for time in result.times_to_target if time.trial.feasible]
    at_edge = [time for time in times if time.trial.config[knob] == fastest.config[knob]]
    others = [time for time in times if time.trial.config[knob] != fastest.config[knob]]
    return _no_sooner(at_edge, others)


def refutes_fewer(result: SearchResult, baseline: Trial, knob: str) -> bool:
    """True if the baseline learned worse with less of this hardware and no other change."""
    space = result.experiment.space
    tried = [
        time
        for time in result.times_to_target
        if space.changes(time.trial.config).keys() & space.knobs.keys() == {knob}
        if _has_more(baseline, time.trial, [knob])
    ]
    return bool(tried) and all(time.is_worse for time in tried)


def _no_sooner(tried: Sequence[TimeToTarget], rivals: Sequence[TimeToTarget]) -> bool:
    bars = [rival.high for rival in rivals if not rival.is_worse]
    return bool(tried) and all(
        time.is_worse or any(time.low >= bar for bar in bars) for time in tried
    )


def _has_more(trial: Trial, other: Trial, names: Sequence[str]) -> bool:
    """True if it has more of one of these counts, and less of none."""
    pairs = [(trial.config.get(name, ""), other.config.get(name, "")) for name in names]
    gains = [own - theirs for own, theirs in pairs if is_number(own) and is_number(theirs)]
    return bool(gains) and min(gains) >= 0 and max(gains) > 0

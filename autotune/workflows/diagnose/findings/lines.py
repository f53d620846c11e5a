"""Findings about the lines that take much of the time, and that are not the training itself."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.agent.counters import EVALUATION
from autotune.agent.profiler import GPU_UPDATE, PROBE
from autotune.records import SpeedMeasurement
from autotune.stack_profile import Frame, Region, ThreadRole
from autotune.text import figure, percent, sentences
from autotune.workflows.diagnose import activities, phases
from autotune.workflows.diagnose.activities import COSTLY_SHARE
from autotune.workflows.diagnose.attribution import Attribution, Sample, function_key, line_key
from autotune.workflows.diagnose.findings.holders import indexes_a_deque
from autotune.workflows.diagnose.places import Place, code_of, grouped, how_often, place_of
from autotune.workflows.finding import Evidence, Finding, Severity

# Work is mentioned from this part of the share at which it is a problem.
_NOTABLE_PART = 2 / 3
# An env's own work is what the agent is there to learn, so one line of it must stand out more.
_ENV_SHARE = 0.5
# The same holds for a loop in an update that runs no network, such as C51's projection.
_ALGORITHM_SHARE = 0.45
_SIMULATOR_CALLS = re.compile(r".*(step|simulat|forward|integrat|solve).*", re.IGNORECASE)
# A line that runs this often in each update, or for each step of all envs, works item by item.
_RUNS_PER_UPDATE, _RUNS_PER_STEP = 8, 4
_RECURRENT = re.compile(r"torch\.nn\.modules\.rnn")


@dataclass(frozen=True)
class _Cost:
    samples: Sequence[Sample]
    place: Place
    kind: str
    remedy: str
    problem_share: float
    hint: str = ""
    kept: float = 0.0  # the part of the time that the remedy leaves


def slow_lines(run: SpeedMeasurement, found: Attribution) -> Iterator[Finding]:
    """Each sample goes to one finding at most."""
    left = [own for own in found.limiting if own.phase != EVALUATION and own.beneath != PROBE]
    left = [own for own in left if not _is_part_of_the_design(found, own)]
    for costs in (_known_work, _loops, _large_passes, _other_work):
        for cost in list(costs(run, found, left)):
            if found.share(cost.samples) >= _NOTABLE_PART * min(cost.problem_share, COSTLY_SHARE):
                taken = set(cost.samples)
                left = [own for own in left if own not in taken]
                yield _finding(run, found, cost)


def gain_words(gain: float | None) -> str:
    if gain is None:
        return "over 100 times as fast"
    return f"about {gain:.{int(gain < 10)}f} times as fast"


def envs_of(run: SpeedMeasurement) -> int:
    """Those that one thread steps together."""
    envs = run.script.training.envs if run.script else None
    return max((envs or 1) // max(run.actors, 1), 1)


def _finding(run: SpeedMeasurement, found: Attribution, cost: _Cost) -> Finding:
    share, place = found.share(cost.samples), cost.place
    gain = phases.max_gain(share * (1 - cost.kept))
    whose = "the time"
    if found.learning:
        whose = "the learner's time" if found.learner_limits else "the actors' time"
    lines = {line_key(own.line) for own in cost.samples if own.line}
    own_share = found.share(
        own for own in cost.samples if own.line and line_key(own.line)[1] == place.line.line
    )
    is_spread = place.line is place.counted and own_share < 0.9 * share and len(lines) > 1
    facts = f"{place.subject} takes {percent(own_share if is_spread else share)} of {whose}"
    facts += "".join(f" and {words}" for words in [how_often(place.counted, envs_of(run))] if words)
    spread = f"With the lines that belong to it, that is {percent(share)}."
    advice = f"{cost.remedy} would make training {gain_words(gain)}."
    evidence: Evidence = {"kind": cost.kind, "share_of_time": share, "possible_gain": gain or 100.0}
    evidence |= {"phase": grouped(cost.samples, lambda own: own.phase)[0][0].phase}
    evidence |= {"runs_per_env_step": place.counted.per_step if place.counted else None}
    return Finding(
        "slow_line",
        sentences(f"{facts}.", spread if is_spread else "", cost.hint, advice),
        evidence,
        place.location,
        None if share >= cost.problem_share else Severity.INFO,
    )


def _is_part_of_the_design(found: Attribution, sample: Sample) -> bool:
    """Actors, learners and env workers must wait for each other. A switch has its own finding."""
    if sample.activity is activities.BLOCKED:
        has_workers = ThreadRole.ENV_WORKER in found.profile.threads and sample.env_depths
        is_rank = any(frame.module.startswith("torch.distributed") for frame in sample.frames)
        return bool(found.learning or has_workers or is_rank)
    return sample.activity is activities.ANOMALY_TRACES or sample.beneath == GPU_UPDATE


def _known_work(_: SpeedMeasurement, found: Attribution, left: list[Sample]) -> Iterator[_Cost]:
    def key(sample: Sample) -> Hashable:
        if sample.activity is None or sample.activity.problem_share < COSTLY_SHARE:
            return sample.activity
        is_apart = sample.line and sample.activity.phase is None
        return sample.activity, sample.line and is_apart and function_key(sample.line)

    for samples in grouped(left, key):
        activity = samples[0].activity
        assert activity
        in_parts = sum(own.seconds for own in samples) > 0
        if activity.is_needed_once and 2 * np.sum(in_parts) <= np.size(in_parts):
            continue
        place, share = place_of(found, samples, activity.settings), activity.problem_share
        if activity is activities.ENV_RESET and not any(_is_own_env(own) for own in samples):
            share = 1.0  # a library's env is not the user's to change
        if activity is activities.BLOCKED and all(_in_core_env(found, own) for own in samples):
            share = 1.0  # a simulator in a process of its own
        remedy = activity.remedy
        if activity is activities.SLEEP and all(own.env_depths for own in samples):
            remedy += ", unless the env must keep real time,"
        yield _Cost(samples, place, activity.name, remedy, share, activity.hint)


def _loops(run: SpeedMeasurement, found: Attribution, left: list[Sample]) -> Iterator[_Cost]:
    """Python loops over the samples of a batch, over envs or over pixels."""
    envs, batch = envs_of(run), phases.samples_per_update(run.metrics)

    def turns(sample: Sample, frame: Frame) -> float:
        if sample.region is Region.UPDATING and (batch is None or batch > 2):
            return (frame.per_update or 0) / _RUNS_PER_UPDATE
        return (frame.per_step or 0) * (1 if sample.env_depths else envs) / _RUNS_PER_STEP

    def looping(sample: Sample) -> Frame | None:
        if any(_RECURRENT.match(frame.module) for frame in sample.frames):
            return None
        # A wrapper that repeats an action cannot take those steps at once.
        inner = sample.frames[sample.env_depths[-1] :] if sample.env_depths else sample.frames
        own = (f for f in inner if f.is_own and line_key(f) not in found.step_lines)
        return next((frame for frame in own if frame.loop and turns(sample, frame) >= 1), None)

    for samples in grouped(left, lambda own: (f := looping(own)) and (f.file, f.loop)):
        busiest = grouped(samples, lambda own: (f := looping(own)) and line_key(f))[0][0]
        frame = looping(busiest)
        assert frame and frame.loop
        is_update = busiest.region is Region.UPDATING and (batch is None or batch > 2)
        count = turns(busiest, frame) * (_RUNS_PER_UPDATE if is_update else _RUNS_PER_STEP)
        code = f"{frame.call}(...)" if frame.call[:1] not in ("", ".") else code_of(frame)
        place = Place(frame, f"The loop around {frame.file}:{frame.line}, `{code}`,")
        hint = (
            f"That line runs about {count:,.0f} times in each {'update' if is_update else 'step'}."
        )
        has_network = any(own.is_network for own in samples)
        remedy = "One call for the whole batch" if has_network else "Doing that on whole arrays"
        share = _problem_share(run, found, samples, frame)
        if is_update and not has_network:
            share = max(share, _ALGORITHM_SHARE)
        yield _Cost(samples, place, "loop", remedy, share, hint, kept=min(1.5 / count, 0.5))


def _large_passes(run: SpeedMeasurement, found: Attribution, left: list[Sample]) -> Iterator[_Cost]:
    """Choosing actions for a few envs cannot take longer than an update on a larger batch."""
    batch, updates = phases.samples_per_update(run.metrics), run.metrics.get("updates_per_step")
    learning = found.share(own for own in found.limiting if own.phase == "learn")
    if not batch or not updates or not learning or batch < 4 * envs_of(run):
        return

    def caller(sample: Sample) -> Frame | None:
        own = (f for f in sample.frames if f.is_own and line_key(f) not in found.loop_lines)
        return next(own, None) if sample.is_network and sample.phase == "inference" else None

    for samples in grouped(left, lambda own: (f := caller(own)) and line_key(f)):
        frame = caller(samples[0])
        if frame and frame.per_step and frame.per_step * envs_of(run) < _RUNS_PER_STEP:
            factor = (found.share(samples) / frame.per_step) / (learning / updates)
            if factor >= 1.2:
                place = Place(frame, f"{frame.file}:{frame.line}, `{code_of(frame)}`,")
                hint = f"One such pass of the network takes as long as {figure(factor)} updates."
                remedy = "Running it less often, or on less data,"
                yield _Cost(samples, place, "pass", remedy, COSTLY_SHARE, hint)


def _other_work(run: SpeedMeasurement, found: Attribution, left: list[Sample]) -> Iterator[_Cost]:
    """The user's lines, and libraries' wrappers and callbacks, that run no network."""

    def key(sample: Sample) -> Hashable:
        line, beneath = sample.line, found.beneath(sample)
        if sample.is_network:
            return None
        is_wrapper = bool(sample.env_depths) and not _in_core_env(found, sample)
        if sample.env_depths and sample.env_depths[-1] > sample.line_depth:
            return (beneath and is_wrapper and function_key(beneath)) or None
        if line and (beneath is None or line_key(line) not in found.loop_lines):
            is_plain = function_key(line) not in found.loop_functions | found.network_functions
            return (
                function_key(line)
                if is_plain and not _in_core_env(found, sample)
                else line_key(line)
            )
        return function_key(beneath) if beneath and "Callback." in beneath.function else None

    for samples in grouped(left, key):
        place = place_of(found, samples)
        share = _problem_share(run, found, samples, place.counted)
        stores = (own for own in samples if own.phase == "replay" and _is_in_a_buffer(own))
        if not place.is_the_users or 2 * found.share(stores) > found.share(samples):
            continue  # a library's buffer, or a wrapper that the user did not ask for
        hint, remedy = "", "Making it cheaper, or running it less often,"
        if indexes_a_deque(found.profile, place.line):
            hint = "A deque is slow to index in its middle."
            remedy = "A list or an array, used as a ring,"
        yield _Cost(samples, place, "function", remedy, share, hint)


def _problem_share(
    run: SpeedMeasurement, found: Attribution, samples: Sequence[Sample], frame: Frame | None
) -> float:
    """Work that may be the training itself, or the simulation, is never called a problem."""
    if _in_core_env(found, samples[0]):
        return 1.0 if frame and _SIMULATOR_CALLS.fullmatch(frame.call) else _ENV_SHARE
    is_seen = "updates_per_step" in run.metrics or samples[0].env_depths
    return COSTLY_SHARE if is_seen else 1.0


def _in_core_env(found: Attribution, sample: Sample) -> bool:
    """True inside the env itself, rather than in one of its wrappers."""
    depths = sample.env_depths
    return bool(depths) and function_key(sample.frames[depths[-1]]) not in found.wrappers


def _is_in_a_buffer(sample: Sample) -> bool:
    below = sample.frames[sample.line_depth + 1 :]
    return any(re.search("buffer|replay|reverb", frame.module) for frame in below)


def _is_own_env(sample: Sample) -> bool:
    return bool(sample.env_depths) and sample.line_depth >= sample.env_depths[0]

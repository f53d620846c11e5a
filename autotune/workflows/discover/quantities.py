"""What a short run shows of how a script trains, and which setting's value each figure could be."""

import math
from collections.abc import Iterator

from autotune.records import TRAINING_RATIOS, SpeedMeasurement
from autotune.script_facts import Chore, ScriptFacts, TaskFacts, TrainingFacts
from autotune.workflows.discover.roles import Role

ENVS, CYCLE, BATCH = "envs", "cycle_steps", "samples_per_update"
UPDATES, SAMPLES = TRAINING_RATIOS
LENGTH = "length"  # of the whole run
Quantities = dict[str, float]  # one that was not seen is absent

# The quantity without which a role cannot be checked.
SHOWN_BY = {
    Role.ENVS: ENVS,
    Role.ROLLOUT: CYCLE,
    Role.BATCH: BATCH,
    Role.MINIBATCHES: BATCH,
    Role.EPOCHS: UPDATES,
    Role.FREQUENCY: CYCLE,
    Role.UPDATES: UPDATES,
    Role.RATIO: UPDATES,
    Role.LEARNING_RATE: "learning_rate",
    Role.SEED: "learning_rate",  # both are read as torch's optimiser steps
}
_SAME = 0.08  # a last, short minibatch moves a figure by about this share


def training_of(run: SpeedMeasurement) -> TrainingFacts:
    return (run.script or ScriptFacts()).training


def task_of(run: SpeedMeasurement) -> TaskFacts:
    return (run.script or ScriptFacts()).task or TaskFacts()


def held_quantities(run: SpeedMeasurement) -> Quantities:
    """The run's length, and the interval of each chore by its place."""
    task = task_of(run)
    held = {place: chore.env_steps for place, chore in task.chores.items()}
    return held | ({LENGTH: task.length or 1} if task.length or task.is_endless else {})


def chores_apart(run: SpeedMeasurement) -> dict[str, Chore]:
    """What is done in every cycle is a part of the cycle, and may change with it."""
    cycle = training_of(run).cycle_steps or 0
    return {
        place: chore
        for place, chore in task_of(run).chores.items()
        if chore.env_steps > cycle or (chore.is_each_step and not chore.also_learns)
    }


def must_hold(baseline: SpeedMeasurement) -> list[str]:
    return [name for name in held_quantities(baseline) if name in (LENGTH, *chores_apart(baseline))]


def quantities(run: SpeedMeasurement) -> Quantities:
    training, updates, samples = training_of(run), *map(run.metrics.get, TRAINING_RATIOS)
    seen = {
        ENVS: training.envs,
        CYCLE: training.cycle_steps,
        BATCH: samples / updates if samples and updates else None,
        UPDATES: updates,
        SAMPLES: samples,
        "learning_rate": next(iter(training.learning_rates), None),
        **held_quantities(run),
    }
    return {name: value for name, value in seen.items() if value}


def roles_with_value(run: SpeedMeasurement, value: float) -> list[Role]:
    """The roles in which a setting would have this value, the likeliest first."""
    return list(dict.fromkeys(role for role, own in _values(run) if _is_same(role, own, value)))


def _is_same(role: Role, own: float, value: float) -> bool:
    is_exact = role in (Role.ENVS, Role.WORKERS, Role.SEED)
    return own == value if is_exact else math.isclose(own, value, rel_tol=_SAME)


def _values(run: SpeedMeasurement) -> Iterator[tuple[Role, float]]:
    seen, training = quantities(run), training_of(run)
    envs, cycle, batch, updates, samples = (
        seen.get(name, math.nan) for name in (ENVS, CYCLE, BATCH, UPDATES, SAMPLES)
    )
    yield from ((Role.LEARNING_RATE, rate) for rate in training.learning_rates)
    yield Role.ENVS, envs
    if run.actors > 1:
        yield from ((Role.WORKERS, run.actors), (Role.ENVS, envs / run.actors))
    yield Role.BATCH, batch
    is_on_policy = not batch > cycle
    for role in (Role.ROLLOUT, Role.FREQUENCY)[not is_on_policy :]:
        yield from ((role, cycle / envs), (role, cycle))
    if is_on_policy:
        yield from ((Role.MINIBATCHES, cycle / batch), (Role.EPOCHS, samples))
    yield from ((Role.UPDATES, updates * cycle), (Role.RATIO, updates))
    if training.seed is not None:
        yield Role.SEED, training.seed

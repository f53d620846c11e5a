"""Chooses the next config to explore, by asking an Optuna study.

A trial's figures change as it is repeated, and Optuna cannot change a finished trial. So the study
is rebuilt for each proposal, which also makes a resumed search propose what the first one would.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autotune.analysis.measuring_findings import repeat_noise
from autotune.analysis.trials import Trial, baseline_of
from autotune.records.measurements import Config
from autotune.space.experiment import Experiment
from autotune.space.space import Space
from autotune.space.values import identity
from autotune.stats.threads import one_thread
from autotune.tuning.search.forecast import Forecast
from autotune.tuning.search.gpu_memory import that_may_fit
from autotune.tuning.search.same_training import with_same_training
from autotune.tuning.search.sampler import Aim, CandidateSampler, Knowledge
from autotune.tuning.search.study import Parameters, build_study, modelled
from autotune.tuning.search.trial_budget import common_failure

# The model scores this many configs in one batch. Beyond it, a random sample stands for the space.
_MAX_CANDIDATES = 1_000
# Of a large space, every config one knob away from this many of the best is a candidate too.
_NEIGHBOURED = 2
_MAX_NEIGHBOUR_VALUES = 30
# The aims take these turns, from the trial after the baseline.
_TURNS = (Aim.FASTEST, Aim.SAME_TRAINING, Aim.FASTEST, Aim.FRONT)
# A trial is worth its time if it is expected to raise the speed of its aim by this share.
_LEAST_GAINS = {Aim.FASTEST: 0.003, Aim.SAME_TRAINING: 0.04, Aim.FRONT: 0.05}
_ASSUMED_NOISE = 0.12
# After this many failures and no success, the next trials stay close to the baseline.
_RETREAT_AFTER = 3


@dataclass(frozen=True)
class Proposal:
    config: Config
    expects_gain: bool


def propose(
    experiment: Experiment,
    trials: Sequence[Trial],
    running: Sequence[Config],
    seed: int,
    cost: float = 1.0,
) -> Proposal | None:
    """A valid config that has not been tried and is not running, or None if there is none.

    ``cost`` multiplies the gain that a trial must be expected to bring.
    """
    space, number = experiment.space, len(trials) + len(running)
    rng = random.Random(f"{seed}:{number}")
    known = [trial for trial in trials if not trial.exclusion]
    candidates = that_may_fit(experiment, known, candidates_for(space, known, running, rng))
    if not candidates:
        return None
    baseline = baseline_of(known)
    if baseline is None or not baseline.runs:
        return Proposal(space.config(rng.choice(candidates)), True)
    if len(known) > _RETREAT_AFTER and common_failure(known):
        nearest = min(candidates, key=lambda point: _distance(space, point, space.baseline))
        return Proposal(space.config(nearest), True)
    same = {trial.number for trial in with_same_training(known)}
    turn = (number - 1) % len(_TURNS)
    aims = {aim: cost * _LEAST_GAINS[aim] for aim in (*_TURNS[turn:], *_TURNS)}
    objective, known = experiment.objective, list(modelled(known))
    objectives = {objective.metric: objective.direction} | experiment.front_objectives
    if not same:
        del aims[Aim.SAME_TRAINING]
    if len(objectives) == 1:
        del aims[Aim.FRONT]
    measured, parameters = [trial for trial in known if trial.runs], Parameters(space)
    noise = repeat_noise(known) or _ASSUMED_NOISE
    with one_thread():
        forecast = Forecast(space, baseline, measured, candidates)
        knowledge = Knowledge(
            *forecast.log_rates(),
            variances=np.array([noise**2 / (len(trial.explored) or 1) for trial in measured]),
            keeps_guard=forecast.chance_within(experiment.request.guard),
            keeps_training=forecast.chance_of_same_training(),
            has_same_training=[trial.number in same for trial in measured],
        )
        sampler = CandidateSampler(parameters, candidates, knowledge, aims, rng)
        study = build_study(parameters, known, running, objectives, sampler)
        trial = study.ask(parameters.distributions)
    return Proposal(space.config(parameters.point(trial.params)), sampler.expects_gain)


def candidates_for(
    space: Space, known: Sequence[Trial], running: Sequence[Config], rng: random.Random
) -> list[Config]:
    grid = space.grid
    if grid.found <= _MAX_CANDIDATES + len(known):
        points = list(grid.points())
    else:
        points = grid.sample(rng, _MAX_CANDIDATES)
        feasible = [trial for trial in known if trial.feasible]
        for trial in sorted(feasible, key=lambda trial: -trial.explored_score)[:_NEIGHBOURED]:
            points += _neighbours(space, trial.config, rng)

    def key(config: Config) -> tuple[str, ...]:
        return tuple([identity(config[name]) for name in space.knobs])

    seen = set(map(key, (*(trial.config for trial in known), *running)))
    fresh = [point for own, point in {key(p): p for p in points}.items() if own not in seen]
    rng.shuffle(fresh)  # which settles ties
    return fresh


def _neighbours(space: Space, config: Config, rng: random.Random) -> list[Config]:
    center = {name: config[name] for name in space.knobs}
    points = [
        {**center, name: value}
        for name, values in space.knobs.items()
        for value in rng.sample(values, min(len(values), _MAX_NEIGHBOUR_VALUES))
    ]
    return [point for point in points if space.why_invalid(point) is None]


def _distance(space: Space, point: Config, other: Config) -> float:
    """Each knob that differs counts 1, and a little more the further along its list it is."""
    distance = 0.0
    for name, values in space.knobs.items():
        if point[name] != other[name]:
            start = values.index(other[name]) if other[name] in values else 0
            distance += 1 + abs(values.index(point[name]) - start) / len(values)
    return distance

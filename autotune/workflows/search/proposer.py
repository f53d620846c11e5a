"""Chooses the next config to explore, by asking an Optuna study.

A trial's figures change as it is repeated, and Optuna cannot change a finished trial. So the study
is rebuilt for each proposal, which also makes a resumed search propose what the first one would.
"""

import random
from collections.abc import Sequence

from autotune.config.experiment import Experiment
from autotune.config.space import Space
from autotune.config.values import identity
from autotune.records import Config
from autotune.stats.threads import one_thread
from autotune.workflows.search.trial_budget import common_failure
from autotune.workflows.trials import Trial

# The model scores this many configs in one batch. Beyond it, a random sample stands for the space.
_MAX_CANDIDATES = 1_000
# Of a large space, every config one knob away from this many of the best is a candidate too.
_NEIGHBOURED = 2
_MAX_NEIGHBOUR_VALUES = 30
# The best score matters most, so only every third proposal aims at the whole front.
_FRONT_EVERY = 3
# After this many failures and no success, the next trials stay close to the baseline.
_RETREAT_AFTER = 3


def propose(
    experiment: Experiment, trials: Sequence[Trial], running: Sequence[Config], seed: int
) -> Config | None:
    """A valid config that has not been tried and is not running, or None if there is none."""
    # These are imported here so that a finished search returns without loading Optuna.
    from autotune.workflows.search.sampler import CandidateSampler
    from autotune.workflows.search.study import Parameters, build_study

    space, objective, number = experiment.space, experiment.objective, len(trials) + len(running)
    rng = random.Random(f"{seed}:{number}")
    known = [trial for trial in trials if not trial.exclusion]
    candidates = _candidates(space, known, running, rng)
    if not candidates:
        return None
    objectives = experiment.front_objectives
    if objective.metric in objectives and number % _FRONT_EVERY:
        objectives = {objective.metric: objectives[objective.metric]}
    parameters = Parameters(space)
    sampler = CandidateSampler(parameters, candidates, rng)
    study = build_study(parameters, known, running, objectives, sampler)
    if len(known) > _RETREAT_AFTER and common_failure(known):
        nearest = min(candidates, key=lambda point: _distance(space, point, space.baseline))
        study.enqueue_trial(parameters.of(nearest))
    with one_thread():
        trial = study.ask(parameters.distributions)
    return space.config(parameters.point(trial.params))


def _candidates(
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
    return [point for own, point in {key(p): p for p in points}.items() if own not in seen]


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

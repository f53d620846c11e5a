"""Chooses the next config to explore.

The study is rebuilt from the trials for each proposal, so a resumed search proposes just what
the interrupted one did.
"""

import random
from collections.abc import Sequence

from autotune.analysis.trials import Trial, common_failure
from autotune.records import RATE, Config
from autotune.space.space import Space
from autotune.space.values import identity

# The model scores this many configs in one batch. Beyond it, a random sample stands for the space.
_MAX_CANDIDATES = 1_000
# Of a large space, every config one knob away from this many of the fastest is a candidate too.
_NEIGHBOURED = 2
_MAX_NEIGHBOUR_VALUES = 30
# With its trend, the model does better than chance after this many random trials.
_RANDOM_TRIALS = 2
# The pick that matters most is the fastest, so only every third proposal widens the front.
_FRONT_EVERY = 3
# After this many failures and no success, the next trials stay close to the baseline.
_RETREAT_AFTER = 3


def propose(
    space: Space, trials: Sequence[Trial], running: Sequence[Config], seed: int
) -> Config | None:
    """A valid config that is neither a trial's nor running, or None once the space is used up."""
    number = len(trials) + len(running)
    rng = random.Random(f"{seed}:{number}")
    known = [trial for trial in trials if not trial.exclusion]
    candidates = _candidates(space, known, running, rng)
    if not candidates:
        return None
    if len(known) > _RETREAT_AFTER and common_failure(known):
        point = min(candidates, key=lambda point: _distance(space, point, space.baseline))
    elif len(known) <= _RANDOM_TRIALS or len(candidates) == 1:
        point = rng.choice(candidates)
    else:
        from autotune.study.model import most_promising  # a finished search needs no Optuna

        speed_only = RATE in space.objectives and number % _FRONT_EVERY
        objectives = {RATE: space.objectives[RATE]} if speed_only else space.objectives
        point = most_promising(space, known, running, candidates, objectives, rng.getrandbits(32))
    return space.config(point)


def _candidates(
    space: Space, known: Sequence[Trial], running: Sequence[Config], rng: random.Random
) -> list[Config]:
    grid = space.grid
    if grid.count <= _MAX_CANDIDATES + len(known):
        points = list(grid.points())
    else:
        points = grid.sample(rng, _MAX_CANDIDATES)
        feasible = [trial for trial in known if trial.feasible]
        for trial in sorted(feasible, key=lambda trial: -trial.looked[RATE])[:_NEIGHBOURED]:
            points += _neighbours(space, trial.config, rng)

    def key(config: Config) -> tuple[str, ...]:
        return tuple([identity(config[name]) for name in space.knobs])

    seen = set(map(key, (*(trial.config for trial in known), *running)))
    return [point for own, point in {key(p): p for p in points}.items() if own not in seen]


def _neighbours(space: Space, config: Config, rng: random.Random) -> list[Config]:
    centre = {name: config[name] for name in space.knobs}
    points = [
        {**centre, name: value}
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

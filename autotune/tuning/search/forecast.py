"""What to expect of a config before it is run, from its knobs' names and the baseline's phases.

A model starts from these guesses and learns what they miss, so a wrong one costs a trial or two.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import ndtr

from autotune.analysis.trials import GUARD_TOLERANCE, Trial
from autotune.diagnose.phases import phase_split
from autotune.records.measurements import TRAINING_RATIOS, Config
from autotune.space.request import Bounds
from autotune.space.roles import Role, guess_role
from autotune.space.space import Space
from autotune.space.values import in_order, is_number
from autotune.stats.gaussian_process import GaussianProcess, Prior
from autotune.stats.intervals import Floats
from autotune.tuning.coordinates import coordinates
from autotune.tuning.search.same_training import SAME_FACTOR

# The powers to which a knob raises the updates, and the samples, per env step.
_ANY_TRAINER = {
    **dict.fromkeys((Role.EPOCHS, Role.UPDATES, Role.RATIO), (1, 1)),
    Role.FREQUENCY: (-1, -1),
    Role.MINIBATCHES: (1, 0),
}
_OFF_POLICY = {Role.BATCH: (0, 1), Role.ENVS: (-1, -1)}
_WITH_BATCH_SIZE = {Role.BATCH: (-1, 0)}
_WITH_MINIBATCHES = {Role.ENVS: (-1, 0), Role.ROLLOUT: (-1, 0)}
_OF_UNKNOWN_KIND = {Role.BATCH: (-0.5, 0.5)}
# The powers to which the count of envs raises the cost of an env step in each phase.
_BY_ENVS = {"inference": -0.8, "env": -0.25, "other": -0.5}
_UPDATING = ("learn", "replay")
_USUAL_SHARES = {"inference": 0.3, "env": 0.2, "learn": 0.5}
# With a small network, this part of an update's time does not grow with its batch.
_FIXED_PART = 0.8
# Most ratios are exact power laws of the knobs.
_RATIO_PRIOR, _RATIO_NOISE = Prior(slope=1.0, remainder=0.005), 0.02
# The deviation of a knob's power, by whether it has a role. The other is of the log ratio itself.
_DOUBT_OF_POWER, _DOUBT_OF_CHOICE = {True: 0.3, False: 0.7}, 0.3
# Knobs go in steps, so a ratio that is known within this log factor often hits a bound exactly.
_STEP = 0.3


class Forecast:
    """``measured`` are the trials with figures, and ``configs`` those that are asked about."""

    def __init__(
        self, space: Space, baseline: Trial, measured: Sequence[Trial], configs: Sequence[Config]
    ) -> None:
        self._space, self._baseline, self._measured = space, baseline, measured
        self._configs = [*(trial.config for trial in measured), *map(space.config, configs)]
        self._roles = {name: guess_role(name).role for name in (*space.fixed, *space.baseline)}
        self._points = np.hstack([self._columns(name) for name in space.knobs])
        self._ratios = {name: self._log_multiple(name) for name in TRAINING_RATIOS}

    def log_rates(self) -> tuple[Floats, Floats]:
        """Relative to the baseline's: of the measured trials, and of the other configs."""
        split = phase_split(self._baseline.explored)
        shares = split.limiting_side if split else _USUAL_SHARES
        envs = np.exp(self._log_growth(Role.ENVS))
        updates, samples = (np.exp(self._ratios[name][0]) for name in TRAINING_RATIOS)
        costs = {phase: envs**power for phase, power in _BY_ENVS.items()}
        costs |= dict.fromkeys(_UPDATING, _FIXED_PART * updates + (1 - _FIXED_PART) * samples)
        cost = sum(share * costs.get(phase, np.ones_like(envs)) for phase, share in shares.items())
        rates, count = -np.log(cost / sum(shares.values())), len(self._measured)
        return rates[:count], rates[count:]

    def chance_within(self, guard: Mapping[str, Bounds]) -> Floats:
        chance = np.ones(len(self._configs))
        for name, bounds in guard.items():
            low = math.log(bounds.min) - GUARD_TOLERANCE if bounds.min else -math.inf
            high = math.log(bounds.max) + GUARD_TOLERANCE if bounds.max else math.inf
            chance *= self._chance_between(name, low, high)
        return chance[len(self._measured) :]

    def chance_of_same_training(self) -> Floats:
        most = math.log(SAME_FACTOR)
        chances = [self._chance_between(name, -most, most) for name in TRAINING_RATIOS]
        return np.asarray(np.prod(chances, axis=0)[len(self._measured) :])

    def _chance_between(self, name: str, low: float, high: float) -> Floats:
        if not self._baseline.ratios.get(name):
            return np.ones(len(self._configs))
        mean, deviation = self._ratios[name]
        slack = np.minimum(deviation, _STEP)
        return np.asarray(
            ndtr((high + slack - mean) / deviation) - ndtr((low - slack - mean) / deviation)
        )

    def _log_multiple(self, name: str) -> tuple[Floats, Floats]:
        """The mean and the deviation of the log of each config's ratio over the baseline's."""
        space, reference = self._space, self._baseline.ratios.get(name)
        if declared := space.declared_ratios(space.baseline).get(name):
            own = np.array([space.declared_ratios(config)[name] for config in self._configs])
            guess = np.log(np.maximum(own / declared, 1e-6))
            if name in space.exact_ratios:
                return guess, np.full(len(guess), 1e-6)
        else:
            column = TRAINING_RATIOS.index(name)
            guess = np.sum([own[column] * self._log_growth(r) for r, own in self._powers()], axis=0)
        rows = [row for row, trial in enumerate(self._measured) if trial.ratios.get(name)]
        if not reference or not rows:
            return guess, np.ones(len(guess))
        seen = np.log([self._measured[row].ratios[name] / reference for row in rows])
        prior = Prior(slope=1e-3, remainder=1e-3) if declared else _RATIO_PRIOR
        model = GaussianProcess.fit(self._points[rows], seen - guess[rows], _RATIO_NOISE, prior)
        mean, deviation = model.predict(self._points)
        return guess + mean, deviation

    def _columns(self, name: str) -> Floats:
        """A knob's coordinates, stretched by the doubt about its effect on the ratios."""
        values = in_order([*self._space.knobs[name], self._space.baseline[name]])
        count, width = len(self._measured), _DOUBT_OF_CHOICE
        own = coordinates({name: values}, self._configs[:count], self._configs[count:])
        if all(map(is_number, values)) and values[0] > 0:
            width = math.log(values[-1] / values[0]) * _DOUBT_OF_POWER[bool(self._roles[name])]
        return 0.5 + (own - 0.5) * width / 2

    def _powers(self) -> list[tuple[Role, tuple[float, float]]]:
        roles = set(self._roles.values())
        own: Mapping[Role, tuple[float, float]] = _OF_UNKNOWN_KIND
        if Role.MINIBATCHES in roles:
            own = _WITH_MINIBATCHES
        elif roles & {Role.EPOCHS, Role.ROLLOUT}:
            own = _WITH_BATCH_SIZE
        elif roles & {Role.FREQUENCY, Role.UPDATES}:
            own = _OFF_POLICY
        return [*_ANY_TRAINER.items(), *own.items()]

    def _log_growth(self, role: Role) -> Floats:
        """Of the values with this role, from the baseline's to each config's."""
        baseline, growth = self._space.baseline, np.zeros(len(self._configs))
        for name in (name for name in baseline if self._roles[name] is role):
            values = [config[name] for config in (baseline, *self._configs)]
            if all(is_number(value) and value > 0 for value in values):
                growth += np.log(values[1:]) - math.log(values[0])
        return growth

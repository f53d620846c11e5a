"""Copies a finalist with its learning rate scaled to its larger batch."""

import math
from collections.abc import Iterator, Sequence

from autotune.analysis.trials import Trial
from autotune.errors import ConfigError
from autotune.records.measurements import Config
from autotune.records.text import significant
from autotune.space.experiment import Experiment
from autotune.space.roles import learning_rate_names
from autotune.space.space import Space
from autotune.space.values import is_number
from autotune.tuning.updates import update_growth

# Learning rates closer than this factor are too alike for a few seeds to tell apart.
_LEAST_RATE_FACTOR = 1.3


def scaled_copies(
    experiment: Experiment, trials: Sequence[Trial], baseline: Trial, finalist: Trial
) -> Iterator[Trial]:
    """For a batch k times as large: the finalist with 1, sqrt(k) and k times the baseline's rate.

    The root suits Adam and k suits SGD, but PPO follows neither rule closely. A rate that the
    finalist has already is left out. If the search has measured a copy, that trial stands for it.
    """
    space, rates = experiment.space, _learning_rates(experiment)
    higher = _higher_factors(space, baseline, finalist)
    for factor in [1.0, *higher] if higher else []:
        scaled = {name: significant(rate * factor) for name, rate in rates.items()}
        if not any(_differ(space.value_in(finalist.config, n), scaled[n]) for n in scaled):
            continue
        if (config := _with_rates(space, finalist.config, scaled)) is None:
            continue
        measured = next((t for t in trials if space.key(t.config) == space.key(config)), None)
        if measured is None:
            yield _unmeasured_copy(finalist, config, factor)
        elif measured.feasible and not measured.is_baseline:
            yield measured


def without_known_rate(
    experiment: Experiment, baseline: Trial, finalists: Sequence[Trial]
) -> list[Trial]:
    """The finalists that would be scaled, if the space file gave the trainer a learning rate."""
    space = experiment.space
    names = [*space.knobs, *space.fixed, *experiment.request.derived]
    if learning_rate_names([*names, *experiment.target.settings.defaults]):
        return []
    return [trial for trial in finalists if _higher_factors(space, baseline, trial)]


def _higher_factors(space: Space, baseline: Trial, finalist: Trial) -> list[float]:
    # The growth is rounded to a power of the root of 2, so that further speed measurements leave
    # the scaled configs, and with them their stored runs, as they are.
    growth = 2 ** (round(2 * math.log2(update_growth(space, finalist, baseline))) / 2)
    return [round(f, 1) for f in (math.sqrt(growth), growth) if f >= _LEAST_RATE_FACTOR]


def _learning_rates(experiment: Experiment) -> dict[str, float]:
    """The baseline's rates that reach the trainer. There are none if the file scales one."""
    space, target, derived = experiment.space, experiment.target, experiment.request.derived
    names = learning_rate_names([*space.knobs, *space.fixed, *target.settings.defaults])
    if any(space.knobs_behind(name) - set(names) for name in learning_rate_names([*derived])):
        return {}

    def reaches_trainer(name: str, rate: float) -> bool:
        try:
            doubled = space.with_values(space.baseline, {name: 2 * rate})
        except ConfigError:
            return False
        return any(map(target.receives, space.changes(doubled)))

    values = {name: space.value_in(space.baseline, name) for name in names if name not in derived}
    rates = {name: value for name, value in values.items() if is_number(value) and value > 0}
    return {name: rate for name, rate in rates.items() if reaches_trainer(name, rate)}


def _differ(rate: object, other: float) -> bool:
    if not isinstance(rate, int | float):
        return True
    return not other / _LEAST_RATE_FACTOR < rate < other * _LEAST_RATE_FACTOR


def _with_rates(space: Space, config: Config, rates: Config) -> Config | None:
    """None if that breaks a rule. The rates need not be among a knob's listed values."""
    return None if space.broken_condition(config | rates) else space.with_values(config, rates)


def _unmeasured_copy(finalist: Trial, config: Config, factor: float) -> Trial:
    """It keeps the finalist's constraints, since a learning rate does not change the work done."""
    return Trial(
        number=finalist.number,
        config=config,
        is_baseline=False,
        exclusion=None,
        objective=finalist.objective,
        failure=None,
        explored=(),
        drift=0.0,
        rounds={},
        gpus=finalist.gpus,
        constraints=finalist.constraints,
        rate_factor=factor,
    )

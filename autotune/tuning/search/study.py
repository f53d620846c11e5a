"""A search's trials as the Optuna study that is asked for the next one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from autotune.analysis.trials import Trial
from autotune.records.measurements import Config
from autotune.space.space import Space
from autotune.space.values import identity, in_order, is_number
from autotune.tuning.quiet_optuna import new_study

# A fit takes cubic time, so the study has at most this many trials: half the best, half the latest.
_MAX_TRIALS = 60
# A ratio of 0 lies infinitely far outside the guard, and would dwarf all the other trials.
_MAX_EXCESS = 5.0


class Parameters:
    """Each knob as an Optuna parameter, whose value is an index into the knob's values."""

    def __init__(self, space: Space) -> None:
        self.values = {k: in_order([*own, space.baseline[k]]) for k, own in space.knobs.items()}
        self._indices = {
            k: {identity(v): n for n, v in enumerate(own)} for k, own in self.values.items()
        }
        self.distributions: dict[str, BaseDistribution] = {}
        for knob, own in self.values.items():
            if all(map(is_number, own)):
                self.distributions[knob] = IntDistribution(0, len(own) - 1)
            else:
                self.distributions[knob] = CategoricalDistribution(range(len(own)))

    def of(self, config: Config) -> dict[str, int]:
        return {knob: indices[identity(config[knob])] for knob, indices in self._indices.items()}

    def point(self, params: Mapping[str, int]) -> Config:
        return {knob: own[params[knob]] for knob, own in self.values.items()}


def modelled(trials: Sequence[Trial]) -> Sequence[Trial]:
    if len(trials) <= _MAX_TRIALS:
        return trials
    by_score = sorted(trials, key=lambda t: (t.feasible, t.explored_score if t.runs else 0.0))
    half = _MAX_TRIALS // 2
    return list({t.number: t for t in (*by_score[-half:], *trials[-half:])}.values())


def objective_values(
    trials: Sequence[Trial], objectives: Mapping[str, str]
) -> dict[int, list[float]]:
    """By trial, and all to be maximised. The primary objective's comes first, as a log."""
    primary = trials[0].objective.metric
    names = sorted(objectives, key=lambda name: name != primary)
    known = {t.number: t.with_gpu_zeros(t.explored_metrics) for t in trials if t.runs}
    seen = {n: [own[n] for own in known.values() if n in own] or [0.0] for n in names}

    def value(metrics: Mapping[str, float], name: str) -> float:
        """Optuna needs a number, so what was not measured is as bad as the worst that was."""
        own = metrics.get(name, min(seen[name]) if objectives[name] == "max" else max(seen[name]))
        scaled = math.log(own) if name == primary else own / (max(seen[name]) or 1.0)
        return scaled if objectives[name] == "max" else -scaled

    return {number: [value(own, name) for name in names] for number, own in known.items()}


def build_study(
    parameters: Parameters,
    trials: Sequence[Trial],
    running: Sequence[Config],
    objectives: Mapping[str, str],
    sampler: optuna.samplers.BaseSampler,
) -> optuna.Study:
    study = new_study(dict.fromkeys(objectives, "max"), sampler)
    values = objective_values(trials, objectives)
    # A bound on a metric that no trial has measured says nothing about where to look.
    judged = {c.name for trial in trials for c in trial.constraints if not c.unmeasured}

    def add(config: Config, **result: Any) -> None:
        params, distributions = parameters.of(config), parameters.distributions
        study.add_trial(create_trial(params=params, distributions=distributions, **result))

    for trial in trials:
        if trial.runs:
            excesses = {
                c.name: min(max(c.excess, -_MAX_EXCESS), _MAX_EXCESS)
                for c in trial.constraints
                if c.name in judged
            }
            add(trial.config, values=values[trial.number], constraints=excesses)
        else:
            add(trial.config, state=TrialState.FAIL)
    for config in running:
        add(config, state=TrialState.RUNNING)
    return study

"""Has one of Optuna's own samplers, or a user's, choose the trials."""

import contextlib
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState, create_trial

from autotune.analysis.trials import Trial
from autotune.records.measurements import Config
from autotune.space.experiment import Experiment
from autotune.space.values import identity, in_order
from autotune.stats.threads import one_thread
from autotune.tuning.coordinates import coordinates
from autotune.tuning.optuna_parameters import distribution, param
from autotune.tuning.quiet_optuna import new_study, quietly
from autotune.tuning.search.gpu_memory import that_may_fit
from autotune.tuning.search.proposer import candidates_for
from autotune.tuning.search.study import objective_values

_STARTUP_TRIALS = 5  # Optuna's own 10 would be a third of the usual budget
_FAILED = "failed"


def named_sampler(name: str, seed: int) -> optuna.samplers.BaseSampler:
    if name == "random":
        return optuna.samplers.RandomSampler(seed)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        if name == "gp":
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=_STARTUP_TRIALS)
        options = {"n_startup_trials": _STARTUP_TRIALS, "multivariate": True, "constant_liar": True}
        return optuna.samplers.TPESampler(seed=seed, **options)  # type: ignore[arg-type]


class SamplerStudy:
    """One study for the whole invocation, since a sampler may keep its state there.

    It maximises the log speed. The sampler sees the knobs' own values, and knows nothing of lists
    and rules, so its suggestion is moved to the nearest valid config that has not been tried.
    """

    def __init__(self, sampler: optuna.samplers.BaseSampler, seed: int) -> None:
        self._sampler, self._rng = sampler, random.Random(seed)
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {}
        self._asked: dict[str, optuna.Trial] = {}
        self._told: set[str] = set()

    def propose(
        self, experiment: Experiment, trials: Sequence[Trial], running: Sequence[Config]
    ) -> Config | None:
        space, known = experiment.space, [trial for trial in trials if not trial.exclusion]
        candidates = candidates_for(space, known, running, self._rng)
        if not (candidates := that_may_fit(experiment, known, candidates)):
            return None
        self._values = {k: in_order([*own, space.baseline[k]]) for k, own in space.knobs.items()}
        distributions = {name: distribution(own) for name, own in self._values.items()}
        if distributions != self._distributions:  # at first, and when a range has been widened
            self._study = new_study({"speed": "max"}, self._sampler)
            self._distributions, self._asked, self._told = distributions, {}, set()
        with quietly(), one_thread():
            self._tell(experiment, known)
            asked = self._study.ask(self._distributions)
        wanted = {name: self._value(name, own) for name, own in asked.params.items()}
        tried = {space.key(config) for config in (*running, *(own.config for own in known))}
        if space.why_invalid(wanted) or space.key(space.config(wanted)) in tried:
            points = coordinates(self._values, [wanted], candidates)
            self._finish(asked, state=TrialState.FAIL)  # it must not get another config's figures
            return space.config(candidates[int(np.argmin(((points[1:] - points[0]) ** 2).sum(1)))])
        config = space.config(wanted)
        self._asked[space.key(config)] = asked
        return config

    def _finish(self, asked: optuna.Trial, **result: Any) -> None:
        with contextlib.suppress(RuntimeError):  # a sampler at the end of its grid asks to stop
            self._study.tell(asked, **result)

    def _value(self, name: str, suggested: Any) -> Any:
        """The listed value that is nearest to a suggested one."""
        values = self._values[name]
        if isinstance(self._distributions[name], optuna.distributions.CategoricalDistribution):
            return next(
                own for own in values if identity(param(own, values)) == identity(suggested)
            )
        if getattr(self._distributions[name], "log", False):
            return min(values, key=lambda own: max(own / suggested, suggested / own))
        return min(values, key=lambda own: abs(own - suggested))

    def _tell(self, experiment: Experiment, trials: Sequence[Trial]) -> None:
        """Samplers ignore a trial that failed, so that is told as one that breaks a constraint."""
        objective = experiment.objective
        values = objective_values(trials, {objective.metric: objective.direction})
        worst = min(values.values(), default=[0.0])
        for trial in trials:
            if (key := experiment.space.key(trial.config)) in self._told:
                continue
            self._told.add(key)
            excess = max((own.excess for own in trial.constraints), default=0.0)
            constraints = {"guard and limits": min(excess, 5.0), _FAILED: float(not trial.runs)}
            own = values.get(trial.number, worst)
            if asked := self._asked.pop(key, None):
                for name, amount in constraints.items():
                    asked.set_constraint(name, amount)
                self._finish(asked, values=own)
                continue
            params = {name: param(trial.config[name], v) for name, v in self._values.items()}
            self._study.add_trial(
                create_trial(
                    state=TrialState.COMPLETE,
                    params=params,
                    distributions=self._distributions,
                    values=own,
                    constraints=constraints,
                )
            )

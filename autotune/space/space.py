"""A request on one machine: its configs, its objectives and its timing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from autotune.records import GPU_METRICS, RATE, TRAINING_RATIOS, Config, Invocation, Machine, Timing
from autotune.space.fitting import accept, fit, machine_defaults
from autotune.space.formulas import Formula, Formulas
from autotune.space.grid import Condition, Grid
from autotune.space.invocation import invocation, output_format, placeholders_used
from autotune.space.problem import Problem, shown
from autotune.space.request import Direction, Request
from autotune.space.values import identity, is_number
from autotune.trainers.knobs import BUILT_INS, TUNER_KNOBS

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_DEFAULT_OBJECTIVES: dict[str, Direction] = {RATE: "max", "gpu_util_pct": "max"}

_Answer = TypeVar("_Answer")


def _remembered(ask: Callable[[Config], _Answer]) -> Callable[[Config], _Answer]:
    answers: dict[str, _Answer] = {}

    def recall(config: Config) -> _Answer:
        if (spelling := repr(config)) not in answers:
            answers[spelling] = ask(config)
        return answers[spelling]

    return recall


class Space:
    """A *point* has a value for each knob. A *config* is a point with its derived values.

    Everything here follows from the request and the machine, so a stored run reads the same
    anywhere. Raises Problem for a request that cannot be searched.
    """

    def __init__(self, request: Request, machine: Machine) -> None:
        self.asked = request
        self.machine = machine
        self.request, self.notices = fit(request, machine)
        self.knobs, self.fixed = self.request.space, self.request.fixed
        self.built_in = BUILT_INS.get(request.label)
        self._defaults = self.built_in.defaults if self.built_in else {}
        unnamed = {**machine_defaults(machine), **self._defaults} if self.built_in else {}
        self._formulas = Formulas(self.request, {**unnamed, **self.fixed}, self.built_in)
        self._allowed = {name: set(map(identity, values)) for name, values in self.knobs.items()}
        # A search asks these of every stored config after each measurement.
        self.key, self.exclusion = _remembered(self._key), _remembered(self._exclusion)
        self.baseline = self.config(self.request.baseline)
        self.baseline_key = self.key(self.baseline)
        for rule in self._formulas.trainer_rules:
            if not self._formulas.value(rule, self.baseline):
                raise Problem(
                    f"breaks {request.trainer}'s rule {rule.expression.text}.", "baseline"
                )
        self._conditions = self._make_conditions()
        self.objectives = self._choose_objectives()
        self.output_format = output_format(request.progress)
        self._refuse_knobs_that_go_nowhere()

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.knobs, self._conditions)

    @cached_property
    def timing(self) -> Timing:
        measure = self.request.measure
        warmup_sec, duration_sec = (1.0, 5.0) if self.machine.gpus else (0.5, 2.0)  # NVML lags
        return Timing(
            warmup_sec=warmup_sec if measure.warmup is None else measure.warmup,
            warmup_steps=measure.warmup_steps,
            duration_sec=measure.duration or duration_sec,
            startup_timeout_sec=measure.startup_timeout or 300.0,
            stall_timeout_sec=measure.stall_timeout or 120.0,
            stall_timeout_grows=measure.stall_timeout is None,
        )

    def config(self, point: Config) -> Config:
        derived = {name: self._derive(name, point) for name in self._formulas.derived}
        return {**{name: point[name] for name in self.knobs}, **derived}

    def _key(self, config: Config) -> str:
        """Equal for configs that give the trainer the same work."""
        return identity(
            {
                name: value
                for name, value in config.items()
                if name not in TRAINING_RATIOS or name in self.knobs
                if name not in self._defaults or value != self._defaults[name]
            }
        )

    def is_baseline(self, config: Config) -> bool:
        return self.key(config) == self.baseline_key

    def changes(self, config: Config) -> Config:
        """The values that differ from the baseline's."""
        return {name: value for name, value in config.items() if value != self.baseline.get(name)}

    def in_todays_terms(self, config: Config) -> Config:
        """A stored config, with a built-in's defaults for knobs that were added since."""
        added = {name: self._defaults[name] for name in self.knobs if name in self._defaults}
        return {**added, **config} if added.keys() - config.keys() else config

    def _exclusion(self, config: Config) -> str | None:
        """Why a config, perhaps stored under an earlier request, is not one of this space."""
        if self.is_baseline(config):
            return None
        if reason := self.why_invalid(config):
            return reason
        if self.key(self.config(config)) != self.key(config):
            return "measured with other knobs or derived values"
        return None

    def why_invalid(self, config: Config) -> str | None:
        """Why a config's knobs are not a valid point of the space."""
        for name, allowed in self._allowed.items():
            if name not in config:
                return f"measured before {name} was a knob"
            if identity(config[name]) not in allowed:
                return f"{name} {config[name]} is no longer in the space"
        return self.broken_condition(config)

    def broken_condition(self, config: Config) -> str | None:
        """The rule or declared guard that a point breaks, whether or not its values are listed."""
        try:
            if broken := next((c for c in self._conditions if not c.holds(config)), None):
                return f"breaks {broken.name}"
        except Problem as problem:
            return f"{problem.path[-1]} {problem.message}"
        return None

    def rules_out(self, part: Config) -> bool:
        """Whether the values of some of the knobs already break a rule."""
        part = {name: values[0] for name, values in self.knobs.items() if len(values) == 1} | part
        decided = (c for c in self._conditions if c.knobs <= part.keys())
        try:
            return not all(condition.holds(part) for condition in decided)
        except Problem:
            return True

    def settings(self, config: Config) -> Config:
        """All that a built-in runs with. Nothing for any other trainer."""
        return {**self._defaults, **self.fixed, **config} if self.built_in else {}

    def declared_ratios(self, config: Config) -> dict[str, float]:
        """The training ratios that ``derived`` or a built-in trainer states for a valid config."""
        return {name: self._formulas.ratio(name, config) for name in self._formulas.ratios}

    def gpus(self, config: Config) -> tuple[str, ...] | None:
        """The UUIDs of the cards to give the trainer, or None if ``num_gpus`` is not named."""
        count = {**self.fixed, **config}.get("num_gpus")
        return None if count is None else tuple(gpu.uuid for gpu in self.machine.gpus[:count])

    def scale(self, config: Config) -> float:
        """Env steps per count in the trainer's output."""
        scale = self._formulas.value(self._formulas.scale, config)
        if not is_number(scale) or scale <= 0:
            raise Problem(
                f"must come to a number above 0, not {shown(scale)}.", "progress", "scale"
            )
        return float(scale)

    def invocation(
        self, config: Config, seed: int, trial_dir: Path, speed_trial: bool
    ) -> Invocation:
        """The file's ``environ`` goes before the variables of the tuner's two knobs."""
        filled = invocation(self.request, {**self.fixed, **config}, seed, trial_dir, speed_trial)
        return replace(filled, environ={**self._tuner_environ(config), **filled.environ})

    @property
    def passes_seed(self) -> bool:
        """Whether each run's own seed reaches the trainer, and no value of the user's hides it."""
        if "seed" in {**self.fixed, **self.baseline}:
            return False
        return not self.request.command or "seed" in placeholders_used(self.request)

    @property
    def hears_of_speed_trials(self) -> bool:
        return not self.request.command or "speed_trial" in placeholders_used(self.request)

    def _refuse_knobs_that_go_nowhere(self) -> None:
        used = placeholders_used(self.request) | TUNER_KNOBS.keys()
        if "CUDA_VISIBLE_DEVICES" in self.request.environ and self.gpus(self.baseline) is not None:
            raise Problem("is set by num_gpus. Remove one.", "environ", "CUDA_VISIBLE_DEVICES")
        for name, formula in self._formulas.derived.items():
            used |= formula.knobs if name in used else set()
        for name in self.knobs if self.request.command else ():
            if name not in used:
                raise Problem(
                    f"reaches the trainer nowhere. Put {{{name}}} in command, environ or "
                    "config_file, or use it in a derived value that is there.",
                    *("space", name),
                )

    def _tuner_environ(self, config: Config) -> dict[str, str]:
        environ = {}
        if (gpus := self.gpus(config)) is not None:
            environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        if threads := {**self.fixed, **config}.get("num_threads"):
            environ |= dict.fromkeys(_THREAD_VARIABLES, str(threads))
        return environ

    def _derive(self, name: str, point: Config) -> object:
        value = self._formulas.value(self._formulas.derived[name], point)
        return accept(self.built_in, "derived", name, value)

    def _make_conditions(self) -> list[Condition]:
        """In order: a rule can exclude the points at which a later formula has no value."""
        formulas = self._formulas

        def condition(formula: Formula, holds: partial[Any], name: str) -> Condition:
            return Condition(formula.knobs, holds, name, formula.path)

        conditions = [
            condition(rule, partial(self._obeys, rule), f"the rule {rule.expression.text}")
            for rule in formulas.rules
        ]
        conditions += [
            condition(formula, partial(self._can_derive, name), "the machine's count of GPUs")
            for name, formula in formulas.derived.items()
        ]
        conditions += [
            condition(
                rule, partial(self._obeys, rule), f"the trainer's rule {rule.expression.text}"
            )
            for rule in formulas.trainer_rules
        ]
        conditions.append(condition(formulas.scale, partial(self.scale), "progress.scale"))
        for name, reference in self.declared_ratios(self.baseline).items():
            holds = partial(self._keeps_guard, name, reference)
            knobs = formulas.ratios[name].knobs
            conditions.append(Condition(knobs, holds, f"the guard on {name}", ("space",)))
        if not self._has_the_gpus(self.baseline):
            raise Problem("gives the baseline more GPUs than there are.", "derived", "num_gpus")
        return conditions

    def _obeys(self, rule: Formula, point: Config) -> bool:
        value = self._formulas.value(rule, point)
        if not isinstance(value, int | float):
            raise Problem(f"must come to true or false, not {shown(value)}.", *rule.path)
        return bool(value)

    def _can_derive(self, name: str, point: Config) -> bool:
        return self._has_the_gpus({name: self._derive(name, point)})

    def _has_the_gpus(self, config: Config) -> bool:
        return bool(config.get("num_gpus", 0) <= len(self.machine.gpus))

    def _keeps_guard(self, name: str, reference: float, point: Config) -> bool:
        if not reference:
            return True
        bounds = self.request.guard[name]
        multiple = round(self._formulas.ratio(name, point) / reference, 9)
        return (bounds.min or 0) <= multiple <= (bounds.max or math.inf)

    def _choose_objectives(self) -> dict[str, Direction]:
        asked = self.request.objectives or _DEFAULT_OBJECTIVES
        objectives = {name: way for name, way in asked.items() if name not in GPU_METRICS}
        if self.machine.gpus or objectives == asked:
            return asked
        for name, way in ((RATE, "max"), ("cpu_cores", "min")):
            if len(objectives) < len(asked):
                objectives.setdefault(name, way)  # type: ignore[arg-type]
        ways = " and ".join(f"{name} ({way})" for name, way in objectives.items())
        self.notices.append(f"No GPU ({self.machine.no_gpu_reason}), so the objectives are {ways}.")
        return objectives

"""The search space: the knobs, the baseline, and which combinations of values are valid."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from typing import Any, TypeVar

from autotune.errors import ConfigError, shown
from autotune.records.measurements import TRAINING_RATIOS, Config, Machine
from autotune.records.settings import SettingsTable
from autotune.space.fitting import accept, machine_defaults
from autotune.space.formulas import Condition, Formula, Formulas
from autotune.space.grid import Grid
from autotune.space.request import Request
from autotune.space.values import identity, is_number

_Answer = TypeVar("_Answer")


def _memoised(ask: Callable[[Config], _Answer]) -> Callable[[Config], _Answer]:
    answers: dict[str, _Answer] = {}

    def recall(config: Config) -> _Answer:
        if (spelling := repr(config)) not in answers:
            answers[spelling] = ask(config)
        return answers[spelling]

    return recall


class Space:
    """A *point* has a value for each knob. A *config* is a point with its derived values.

    ``request`` has been through ``fit``. Raises ConfigError for one that cannot be searched.
    """

    def __init__(
        self,
        request: Request,
        settings: SettingsTable,
        machine: Machine,
        reveal: Callable[[Config], Config],
    ) -> None:
        self._reveal = reveal
        self.knobs, self.fixed = request.space, request.fixed
        self._guard, self._settings, self._gpu_count = request.guard, settings, len(machine.gpus)
        self._defaults = settings.defaults
        unnamed = {**machine_defaults(machine), **self._defaults} if self._defaults else {}
        self._formulas = Formulas(request, {**unnamed, **self.fixed}, settings)
        self._allowed = {name: set(map(identity, values)) for name, values in self.knobs.items()}
        # A search asks for these for every stored config after each measurement.
        self.key, self.exclusion = _memoised(self._key), _memoised(self._exclusion)
        # The training ratios that hold by the trainer's construction, whatever is measured.
        self.exact_ratios = settings.ratios.keys() - request.derived.keys()
        self.baseline = self.config(request.baseline)
        self.baseline_key = self.key(self.baseline)
        for rule in self._formulas.trainer_rules:
            if not self._formulas.value(rule, self.baseline):
                message = f"breaks {settings.name}'s rule {rule.expression.text}."
                raise ConfigError(message, "baseline")
        self._conditions = self._make_conditions()

    @cached_property
    def grid(self) -> Grid:
        return Grid(self.knobs, self._conditions, self._formulas)

    def values(self, config: Config) -> Config:
        """What the trainer is given: the config with the fixed values."""
        return self._reveal(self.shared_values(config))

    def shared_values(self, config: Config) -> Config:
        """The same, with a marker in place of each secret."""
        return {**self.fixed, **config}

    def knobs_behind(self, name: str) -> frozenset[str]:
        """The knobs on which this value of a config depends."""
        formula = self._formulas.derived.get(name)
        return formula.knobs if formula else frozenset([name])

    def config(self, point: Config) -> Config:
        derived = {name: self._derive(name, point) for name in self._formulas.derived}
        return {**{name: point[name] for name in self.knobs}, **derived}

    def with_values(self, config: Config, values: Config) -> Config:
        """The config with other values for some knobs, fixed values or settings."""
        return {**config, **values, **self.config(config | values)}

    def value_in(self, config: Config, name: str) -> Any:
        """The config's value, or else the fixed one, or else the trainer's default."""
        return {**self._defaults, **self.fixed, **config}.get(name)

    def _key(self, config: Config) -> str:
        """Equal for configs that give the trainer the same work."""
        return identity(
            {
                name: value
                for name, value in config.items()
                if name not in TRAINING_RATIOS or name in self.knobs
                if name not in self._defaults or value != self._defaults[name] or name in self.fixed
            }
        )

    def is_baseline(self, config: Config) -> bool:
        return self.key(config) == self.baseline_key

    def changes(self, config: Config) -> Config:
        """The values that differ from the baseline's."""
        return {name: value for name, value in config.items() if value != self.baseline.get(name)}

    def changed_settings(self, config: Config) -> Config:
        """The changes, without the training ratios that ``derived`` only declares."""
        changes = self.changes(config).items()
        return {k: v for k, v in changes if k not in TRAINING_RATIOS or k in self.knobs}

    def with_new_knobs(self, config: Config) -> Config:
        """A stored config, with the trainer's defaults for the knobs that were added since."""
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
        except ConfigError as error:
            return f"{error.path[-1]} {error.message}"
        return None

    def combinations(self, *names: str) -> list[Config]:
        """The values that these declared settings can take together, as far as the rules show.

        A derived setting is given only with the baseline's value.
        """
        baseline = self._defaults | self.values(self.baseline)
        lists = [dict.fromkeys([baseline[name], *self.knobs.get(name, ())]) for name in names]
        combined = (dict(zip(names, values, strict=True)) for values in product(*lists))
        return list(filter(self._may_run, combined))

    def _may_run(self, values: Config) -> bool:
        part = {name: value for name, value in values.items() if name in self.knobs}
        if part.items() <= self.baseline.items():
            return True
        part = {name: listed[0] for name, listed in self.knobs.items() if len(listed) == 1} | part
        try:
            return all(c.holds(part) for c in self._conditions if c.knobs <= part.keys())
        except ConfigError:
            return False

    def declared_ratios(self, config: Config) -> dict[str, float]:
        """The training ratios that ``derived`` or the trainer states for a valid config."""
        return {name: self._formulas.ratio(name, config) for name in self._formulas.ratios}

    def scale(self, config: Config) -> float:
        """Env steps per count in the trainer's output."""
        scale = self._formulas.value(self._formulas.scale, config)
        if not is_number(scale) or scale <= 0:
            message = f"must come to a number above 0, not {shown(scale)}."
            raise ConfigError(message, "progress", "scale")
        return float(scale)

    def _derive(self, name: str, point: Config) -> object:
        value = self._formulas.value(self._formulas.derived[name], point)
        return accept(self._settings, "derived", name, value)

    def _make_conditions(self) -> list[Condition]:
        """The rules come first, so that they can exclude points where a formula has no value."""
        formulas = self._formulas
        conditions = [self._rule_condition(rule, "the rule") for rule in formulas.rules]
        for name, formula in formulas.derived.items():
            holds = partial(self._can_derive, name)
            label = "the machine's count of GPUs"
            conditions.append(Condition(formula, holds, label, formula.path))
        for rule in formulas.trainer_rules:
            conditions.append(self._rule_condition(rule, "the trainer's rule"))
        scale = formulas.scale
        conditions.append(Condition(scale, self.scale, "progress.scale", scale.path))
        for name, reference in self.declared_ratios(self.baseline).items():
            holds = partial(self._keeps_guard, name, reference)
            label = f"the guard on {name}"
            conditions.append(Condition(formulas.ratios[name], holds, label, ("space",)))
        if not self._has_the_gpus(self.baseline):
            raise ConfigError("gives the baseline more GPUs than there are.", "derived", "num_gpus")
        return conditions

    def _rule_condition(self, rule: Formula, label: str) -> Condition:
        def holds(point: Config) -> bool:
            value = self._formulas.value(rule, point)
            if not isinstance(value, int | float):
                raise ConfigError(f"must come to true or false, not {shown(value)}.", *rule.path)
            return bool(value)

        return Condition(rule, holds, f"{label} {rule.expression.text}", rule.path)

    def _can_derive(self, name: str, point: Config) -> bool:
        return self._has_the_gpus({name: self._derive(name, point)})

    def _has_the_gpus(self, config: Config) -> bool:
        return bool(config.get("num_gpus", 0) <= self._gpu_count)

    def _keeps_guard(self, name: str, reference: float, point: Config) -> bool:
        if not reference:
            return True
        bounds = self._guard[name]
        multiple = round(self._formulas.ratio(name, point) / reference, 9)
        return (bounds.min or 0) <= multiple <= (bounds.max or math.inf)

"""A request's derived values, rules and declared training ratios, computed for one point."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from autotune.errors import ConfigError, KeyPath, errors_under, shown
from autotune.records.measurements import TRAINING_RATIOS, Config
from autotune.records.settings import SettingsTable
from autotune.space.expressions import Expression, spelled
from autotune.space.request import Request
from autotune.space.values import is_number


@dataclass(frozen=True)
class Formula:
    expression: Expression
    path: KeyPath
    knobs: frozenset[str]  # those that it depends on, also through derived values
    needs: tuple[str, ...]  # the derived values that it depends on, in the order to compute them


@dataclass(frozen=True, eq=False)
class Condition:
    formula: Formula
    holds: Callable[[Config], object]  # true if the point is allowed
    name: str  # as in "breaks the rule x > 1"
    path: KeyPath

    @property
    def knobs(self) -> frozenset[str]:
        return self.formula.knobs


class Formulas:
    """A *point* gives a value to each knob that the formula at hand depends on.

    It may also replace a fixed value.
    """

    def __init__(self, request: Request, constants: Config, settings: SettingsTable) -> None:
        self._constants = {spelled(name): value for name, value in constants.items()}
        self._knob_names = {spelled(name): name for name in request.space}
        self._point_names = self._knob_names | {spelled(name): name for name in request.fixed}
        texts = {**settings.ratios, **request.derived}
        for name in texts:  # a derived value takes the place of a setting's default
            self._constants.pop(spelled(name), None)
        self._last: tuple[Config, dict[str, Any]] = {}, dict(self._constants)
        _refuse_clashes(request)
        known = [*self._knob_names, *map(spelled, texts), *self._constants]

        names = {spelled(name): name for name in texts}
        parsed = {spelled(name): _parse(texts[name], known, "derived", name) for name in texts}
        self._derived: dict[str, Formula] = {}
        try:
            for name in TopologicalSorter({n: e.names for n, e in parsed.items()}).static_order():
                if name in parsed:
                    self._derived[name] = self._formula(parsed[name], ("derived", names[name]))
        except CycleError as error:
            cycle = error.args[1]
            message = f"depends on itself: {' <- '.join(reversed(cycle))}."
            raise ConfigError(message, "derived", names[cycle[0]]) from None

        self.derived = {name: self._derived[spelled(name)] for name in request.derived}
        self.ratios = {name: self._derived[name] for name in TRAINING_RATIOS if name in texts}
        self.rules = [
            self._formula(_parse(text, known, "rules", index), ("rules", index))
            for index, text in enumerate(request.rules)
        ]
        scale = _parse(request.progress.scale, known, "progress", "scale")
        self.scale = self._formula(scale, ("progress", "scale"))
        self.trainer_rules = [
            self._formula(Expression(text, known), ("trainer",)) for text in settings.rules
        ]
        for formula in (*self.rules, *self.derived.values()):
            self._refuse_misspelt_values(formula, request)

    def _refuse_misspelt_values(self, formula: Formula, request: Request) -> None:
        """Refuses a text that has the letters of a knob's value, in another order or case.

        Any other text is allowed, since it may be a value that was taken out of the list.
        """
        for alias, text in formula.expression.compared_texts():
            name = self._knob_names.get(alias, "")
            values = list(map(str, [*request.space.get(name, ()), request.baseline.get(name)]))
            alike = [value for value in values if sorted(value.lower()) == sorted(text.lower())]
            if alike and text not in values:
                message = (
                    f"compares {name} with {text!r}, which it never is. Did you mean {alike[0]}?"
                )
                raise ConfigError(message, *formula.path)

    def value(self, formula: Formula, point: Config) -> Any:
        scope = self._scope(point)
        for name, needed in self._needed(formula):
            if name not in scope:
                scope[name] = self._evaluate(needed, scope, point)
        if formula.path[0] == "derived":
            return scope[spelled(str(formula.path[1]))]
        return self._evaluate(formula, scope, point)

    def _needed(self, formula: Formula) -> Iterator[tuple[str, Formula]]:
        """The derived values to compute for a formula, in order, and itself if it is one."""
        yield from ((name, self._derived[name]) for name in formula.needs)
        if formula.path[0] == "derived":
            yield spelled(str(formula.path[1])), formula

    def cost(self, formulas: Iterable[Formula]) -> int:
        """The nodes of expressions that are evaluated to compute these formulas for one point."""
        used = {
            part.expression
            for formula in formulas
            for _, part in [*self._needed(formula), ("", formula)]
        }
        return sum(expression.size for expression in used) + 1

    def _scope(self, point: Config) -> dict[str, Any]:
        """Keeps the last point's derived values, since each condition asks for them in turn."""
        last, scope = self._last
        if last.keys() != point.keys() or any(last[name] is not point[name] for name in last):
            aliases = self._point_names.items()
            given = {alias: point[name] for alias, name in aliases if name in point}
            scope = self._constants | given
            self._last = dict(point), scope
        return scope

    def ratio(self, name: str, point: Config) -> float:
        formula = self.ratios[name]
        value = self.value(formula, point)
        if not is_number(value) or value < 0:
            message = f"must come to a number, 0 or more, not {shown(value)}."
            raise ConfigError(message, *formula.path)
        return float(value)

    def _evaluate(self, formula: Formula, scope: Mapping[str, Any], point: Config) -> Any:
        try:
            value = formula.expression.value(scope)
            return _plain_result(value) if formula.path[0] == "derived" else value
        except ConfigError as error:
            where = ", ".join(f"{name}={point[name]}" for name in sorted(formula.knobs))
            ending = (
                f", with {where}. Change it, or exclude that in an earlier rule." if where else "."
            )
            raise ConfigError(error.message + ending, *formula.path) from None

    def _formula(self, expression: Expression, path: KeyPath) -> Formula:
        knobs = {self._knob_names[name] for name in expression.names if name in self._knob_names}
        needs: set[str] = set()
        for name in expression.names & self._derived.keys():
            knobs |= self._derived[name].knobs
            needs |= {name, *self._derived[name].needs}
        in_order = tuple(name for name in self._derived if name in needs)
        return Formula(expression, path, frozenset(knobs), in_order)


def _plain_result(value: Any) -> Any:
    """Lists of lists are refused: each derived value could double the size of the one before."""
    is_list = isinstance(value, list | tuple)
    items = list(value) if is_list else [value]
    if not all(isinstance(item, int | float | str | None) for item in items):
        raise ConfigError("must come to a number, a text, a boolean or a flat list of those")
    return items if is_list else value


def _parse(text: str, known: list[str], *path: str | int) -> Expression:
    with errors_under(*path):
        return Expression(text, known)


def _refuse_clashes(request: Request) -> None:
    seen: dict[str, str] = {}
    for section in ("space", "fixed", "derived"):
        for name in getattr(request, section):
            if (other := seen.setdefault(spelled(name), name)) != name:
                message = f"and {other} are both {spelled(name)} in expressions. Rename one."
                raise ConfigError(message, section, name)

"""The request: a space file's keys, validated. Its dump is stored, and validates again."""

import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from autotune.records import METRICS, TRAINING_RATIOS
from autotune.space import script_keys, values
from autotune.space.problem import Problem, shown

MAX_NAMES = 100  # knobs, derived values and rules, each

Direction = Literal["max", "min"]
_DIRECTIONS = {
    spelling: stem for stem in ("max", "min") for spelling in (stem, f"{stem}imize", f"{stem}imise")
}
_DEFAULT_GUARD = {"samples_per_step": {"min": 0.9, "max": 2}, "updates_per_step": {"min": 0.25}}


def _checked(
    read: Callable[[Any], float], holds: Callable[[float], bool], need: str
) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if not holds(result := read(value)):
            raise Problem(f"must be {need}, not {shown(value)}.")
        return result

    return check


def _or_none(read: Callable[[Any], float]) -> BeforeValidator:
    return BeforeValidator(
        lambda value: None if str(value).strip().lower() == "none" else read(value)
    )


def _whole(least: int) -> Callable[[Any], float]:
    return _checked(
        values.number, lambda n: n >= least and n == int(n), f"a whole number, {least} or more"
    )


_Seconds = Annotated[float | None, _or_none(_checked(values.seconds, lambda s: s > 0, "above 0"))]
_Warmup = Annotated[float | None, _or_none(_checked(values.seconds, lambda s: s >= 0, "0 or more"))]
_Number = Annotated[float | None, _or_none(values.number)]
_Value = Annotated[Any, BeforeValidator(values.plain_value)]
_Named = BeforeValidator(values.named)


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> dict[str, Any]:
        return values.own_keys(data, cls.model_fields)


class Bounds(_Section):
    min: _Number = None
    max: _Number = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise Problem(f"has min {self.min:g} above max {self.max:g}.")
        return self


class Budget(_Section):
    trials: Annotated[int | None, _or_none(_whole(1))] = 30
    time: _Seconds = None


class Measure(_Section):
    """None stands for a default that depends on the machine or on what is measured."""

    warmup: _Warmup = None
    warmup_steps: Annotated[int, BeforeValidator(_whole(0))] = 0
    duration: _Seconds = None
    startup_timeout: _Seconds = None
    stall_timeout: _Seconds = None


class Verify(_Section):
    target_return: _Number = None
    seeds: Annotated[int, BeforeValidator(_whole(1))] = 5
    time: _Seconds = 300


def _trainer(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not value.strip():
        raise Problem(f"must be dqn, train.py:train or package.module:train, not {shown(value)}.")
    return value.strip()


def _expression(value: Any) -> str:
    if isinstance(value, int | float):
        return repr(value)
    if not isinstance(value, str):
        raise Problem(f"must be an expression, such as 2048 // num_envs, not {shown(value)}.")
    return str(value)


def _rules(data: Any) -> Any:
    if not isinstance(data, str | list | tuple | None):
        raise Problem(f"must be a list of conditions, not {shown(data)}.")
    return [data] if isinstance(data, str) else data or []


def _by_metric(data: Any) -> dict[str, Any]:
    return values.own_keys(data, METRICS, "a metric")


def _objectives(data: Any) -> dict[str, str] | None:
    directions = {}
    for metric, word in _by_metric(data).items():
        if str(word).lower() not in _DIRECTIONS:
            raise Problem(f"must be max or min, not {shown(word)}.", metric)
        directions[metric] = _DIRECTIONS[str(word).lower()]
    return directions or None


def _guard(data: Any) -> dict[str, Any]:
    """What the file leaves out keeps its default, so that an edit never lifts a bound unseen."""

    def switch(value: Any) -> Any:
        return values.BARE_BOOLEANS.get(value.lower(), value) if isinstance(value, str) else value

    data = switch(data)
    if isinstance(data, bool):
        data = dict.fromkeys(TRAINING_RATIOS, data)
    given = values.own_keys(data, TRAINING_RATIOS, "a training ratio")
    guard: dict[str, Any] = {}
    for ratio, default in _DEFAULT_GUARD.items():
        bounds = switch(given.get(ratio, True))
        if bounds is None or isinstance(bounds, bool):
            guard[ratio] = default if bounds else {}
            continue
        try:
            guard[ratio] = {**default, **values.own_keys(bounds, Bounds.model_fields)}
        except Problem as problem:
            raise problem.under(ratio) from None
    return guard


_Pattern = Annotated[str | None, BeforeValidator(script_keys.pattern)]


class Progress(_Section):
    format: Annotated[str | None, BeforeValidator(script_keys.format_name)] = None
    steps: _Pattern = None
    updates: _Pattern = None
    returns: _Pattern = None
    scale: Annotated[str, BeforeValidator(_expression)] = "1"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.format == "auto" and self.steps:
            raise Problem("has a pattern, but auto reads no output. Remove one.", "format")
        reads_output = self.updates or self.returns or self.scale != "1"
        if reads_output and not self.steps and self.format in (None, "auto"):
            raise Problem("needs a format, or a pattern for steps.")
        return self


class ConfigFile(_Section):
    path: Annotated[str, BeforeValidator(script_keys.template_text)]
    set: Annotated[
        dict[str, Annotated[Any, BeforeValidator(script_keys.template_value)]], _Named
    ] = {}
    text: str = ""  # the file's content, which the loader reads


def _progress(data: Any) -> Any:
    return {"format": data} if isinstance(data, str) else data


class Request(_Section):
    model_config = ConfigDict(frozen=True, validate_default=True)

    trainer: Annotated[str | None, BeforeValidator(_trainer)] = None
    command: Annotated[list[str] | None, BeforeValidator(script_keys.command_words)] = None
    environ: Annotated[
        dict[str, Annotated[str, BeforeValidator(script_keys.template_text)]], _Named
    ] = {}
    config_file: ConfigFile | None = None
    progress: Annotated[Progress, BeforeValidator(_progress)] = {}  # type: ignore[assignment]
    fixed: Annotated[dict[str, _Value], _Named] = {}
    space: Annotated[
        dict[str, Annotated[list[Any], BeforeValidator(values.knob_values)]], _Named
    ] = {}
    baseline: Annotated[dict[str, _Value], _Named] = {}
    derived: Annotated[dict[str, Annotated[str, BeforeValidator(_expression)]], _Named] = {}
    rules: Annotated[
        list[Annotated[str, BeforeValidator(_expression)]], BeforeValidator(_rules)
    ] = []
    objectives: Annotated[dict[str, Direction] | None, BeforeValidator(_objectives)] = None
    limits: Annotated[dict[str, Bounds], BeforeValidator(_by_metric)] = {}
    guard: Annotated[dict[str, Bounds], BeforeValidator(_guard)] = {}
    budget: Budget = {}  # type: ignore[assignment]
    measure: Measure = {}  # type: ignore[assignment]
    verify: Verify = {}  # type: ignore[assignment]

    @property
    def label(self) -> str:
        """The trainer's name, or the command with its placeholders."""
        words = (w if re.fullmatch(r"[^\s'\"]+", w) else shlex.quote(w) for w in self.command or ())
        return self.trainer or " ".join(words)

    @model_validator(mode="after")
    def _one_trainer(self) -> Self:
        if self.trainer and self.command:
            raise Problem("and trainer are both given. Keep one.", "command")
        if not self.trainer and not self.command:
            raise Problem("or command is missing. `autotune init` writes an example.", "trainer")
        if self.trainer and self.progress != Progress():
            raise Problem("is for a command. A function reports through its meter.", "progress")
        for name in self.environ:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise Problem("is not the name of an environment variable.", "environ", name)
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for section in ("space", "derived", "rules"):
            if len(getattr(self, section)) > MAX_NAMES:
                raise Problem(f"has more than {MAX_NAMES} entries.", section)
        for section, other in (("fixed", "space"), ("derived", "space"), ("derived", "fixed")):
            for name in getattr(self, section):
                if name in getattr(self, other):
                    raise Problem(f"is also under {other}. Keep one.", section, name)
        for metric, bounds in self.limits.items():
            if bounds.min is None and bounds.max is None:
                raise Problem("needs a min or a max.", "limits", metric)
        for ratio, bounds in self.guard.items():
            if (bounds.min or 0) > 1 or (bounds.max is not None and bounds.max < 1):
                message = "is in multiples of the baseline's, so it must include 1. See limits."
                raise Problem(message, "guard", ratio)
        return self

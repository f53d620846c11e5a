"""The request: a space file's keys, validated. Its dump is stored, and validates again.

An editor shows each key's docstring, and checks its ``WithJsonSchema``: see ``schema``.
"""

import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

from autotune.records import METRICS, TRAINING_RATIOS
from autotune.space import script_keys, shapes, values
from autotune.space.problem import Problem, shown

MAX_NAMES = 100  # knobs, derived values and rules, each

Direction = Literal["max", "min"]
DIRECTIONS = {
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


_Seconds = Annotated[
    float | None,
    _or_none(_checked(values.seconds, lambda s: s > 0, "above 0")),
    WithJsonSchema(shapes.or_none(shapes.duration(exclusiveMinimum=0))),
]
_Warmup = Annotated[
    float | None,
    _or_none(_checked(values.seconds, lambda s: s >= 0, "0 or more")),
    WithJsonSchema(shapes.or_none(shapes.duration(minimum=0))),
]
_Number = Annotated[
    float | None, _or_none(values.number), WithJsonSchema(shapes.or_none(shapes.number()))
]
_FROM_0, _FROM_1 = (shapes.number("integer", minimum=least) for least in (0, 1))
# pydantic 2.7 would fill a second parameter, even one with a default.
_Value = Annotated[Any, BeforeValidator(lambda value: values.plain_value(value))]
_Named = BeforeValidator(values.named)
_ANY_VALUES = WithJsonSchema(shapes.named({}))


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> dict[str, Any]:
        return values.own_keys(data, cls.model_fields)


class Bounds(_Section):
    min: _Number = None
    """The least that is allowed."""
    max: _Number = None
    """The most that is allowed."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise Problem(f"has min {self.min:g} above max {self.max:g}.")
        return self


class Budget(_Section):
    trials: Annotated[int | None, _or_none(_whole(1)), WithJsonSchema(shapes.or_none(_FROM_1))] = 30
    """Distinct configs to try, with the baseline, over all resumed runs. null lifts it."""
    time: _Seconds = None
    """Time for one invocation, such as 10m. A share of it is kept for confirmation."""


class Measure(_Section):
    """None stands for a default that depends on the machine or on what is measured."""

    warmup: _Warmup = None
    """Time left out after the first update. By default 0.5s, or 1s on a machine with a GPU."""
    warmup_steps: Annotated[int, BeforeValidator(_whole(0)), WithJsonSchema(_FROM_0)] = 0
    """Env steps, from the start, that are left out too."""
    duration: _Seconds = None
    """The least time measured. By default 2s, or 5s on a machine with a GPU."""
    startup_timeout: _Seconds = None
    """Time allowed until a counter first moves. By default 5m."""
    stall_timeout: _Seconds = None
    """Time allowed without a step, or without an update. By default 2m, which grows with the
    longest pause seen."""


class Verify(_Section):
    target_return: _Number = None
    """The mean return that a run must reach. By default a pilot run of the baseline sets it."""
    seeds: Annotated[int, BeforeValidator(_whole(1)), WithJsonSchema(_FROM_1)] = 5
    """The runs of the baseline and of each finalist."""
    time: _Seconds = 300
    """Time allowed for each run."""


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
        if str(word).lower() not in DIRECTIONS:
            raise Problem(f"must be max or min, not {shown(word)}.", metric)
        directions[metric] = DIRECTIONS[str(word).lower()]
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


_Pattern = Annotated[
    str | None, BeforeValidator(script_keys.pattern), WithJsonSchema(shapes.PATTERN)
]
_Expression = Annotated[str, BeforeValidator(_expression), WithJsonSchema(shapes.EXPRESSION)]
_Template = Annotated[
    str, BeforeValidator(script_keys.template_text), WithJsonSchema(shapes.TEMPLATE)
]


class Progress(_Section):
    format: Annotated[
        str | None, BeforeValidator(script_keys.format_name), WithJsonSchema(shapes.FORMAT)
    ] = None
    """A known kind of output, or auto to count from inside the script."""
    steps: _Pattern = None
    """A regular expression whose group is the running total of env steps."""
    updates: _Pattern = None
    """A regular expression whose group is the running total of gradient updates."""
    returns: _Pattern = None
    """A regular expression whose group is an episode's return. Only verify needs it."""
    scale: _Expression = "1"
    """Env steps per printed step: a number, or an expression such as num_envs."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.format == "auto" and self.steps:
            raise Problem("has a pattern, but auto reads no output. Remove one.", "format")
        reads_output = self.updates or self.returns or self.scale != "1"
        if reads_output and not self.steps and self.format in (None, "auto"):
            raise Problem("needs a format, or a pattern for steps.")
        return self


class ConfigFile(_Section):
    path: _Template
    """The script's own config file, relative to this file."""
    set: Annotated[
        dict[str, Annotated[Any, BeforeValidator(script_keys.template_value)]], _Named, _ANY_VALUES
    ] = {}
    """What to change in the copy, by dotted key: {train.batch_size: "{batch_size}"}."""
    text: Annotated[str, WithJsonSchema({**shapes.TEXT, "doNotSuggest": True})] = ""
    """The file's content, which the loader reads."""


def _progress(data: Any) -> Any:
    return {"format": data} if isinstance(data, str) else data


class Request(_Section):
    model_config = ConfigDict(frozen=True, validate_default=True)

    trainer: Annotated[
        str | None, BeforeValidator(_trainer), WithJsonSchema(shapes.or_null(shapes.TEXT))
    ] = None
    """A built-in, or a function train(config, meter): train.py:train or package.module:train."""
    command: Annotated[
        list[str] | None, BeforeValidator(script_keys.command_words), WithJsonSchema(shapes.COMMAND)
    ] = None
    """An unmodified script, in place of trainer: a command line, or a list of its words, with a
    {placeholder} for each knob. There is no shell."""
    environ: Annotated[dict[str, _Template], _Named, WithJsonSchema(shapes.ENVIRON)] = {}
    """Environment variables for each trial. Their values may hold placeholders."""
    config_file: ConfigFile | None = None
    """A file of which each trial gets a patched copy, named by {config_file} in the command."""
    progress: Annotated[Progress, BeforeValidator(_progress)] = {}  # type: ignore[assignment]
    """How a command's steps are counted: from inside the script by default, or from its output."""
    fixed: Annotated[dict[str, _Value], _Named, _ANY_VALUES] = {}
    """Values that every trial gets. Changing them needs a new run folder."""
    space: Annotated[
        dict[str, Annotated[list[Any], BeforeValidator(values.knob_values)]], _Named, _ANY_VALUES
    ] = {}
    """The knobs to tune. Each takes a list, or an inclusive range."""
    baseline: Annotated[dict[str, _Value], _Named, _ANY_VALUES] = {}
    """What you run today: a value for each knob. Speed-ups and the guard are relative to it."""
    derived: Annotated[
        dict[str, _Expression], _Named, WithJsonSchema(shapes.named(shapes.EXPRESSION))
    ] = {}
    """Values computed from the knobs and given to the trainer: {rollout: 2048 // num_envs}."""
    rules: Annotated[list[_Expression], BeforeValidator(_rules), WithJsonSchema(shapes.RULES)] = []
    """Conditions, such as batch_size >= num_envs. A config that breaks one is never run."""
    objectives: Annotated[dict[str, Direction] | None, BeforeValidator(_objectives)] = None
    """The axes of the Pareto front. By default env_steps_per_sec and gpu_util_pct, both max; with
    no GPU, cpu_cores: min takes the place of the second."""
    limits: Annotated[dict[str, Bounds], BeforeValidator(_by_metric)] = {}
    """A min or a max on any metric. A trial outside one is not feasible."""
    guard: Annotated[dict[str, Bounds], BeforeValidator(_guard)] = {}
    """Bounds on training per env step, as multiples of the baseline's, so that a config cannot
    win by training less. false lifts them."""
    budget: Budget = {}  # type: ignore[assignment]
    """When to stop exploring: whichever of trials and time runs out first."""
    measure: Measure = {}  # type: ignore[assignment]
    """How long each trial is measured, and waited for."""
    verify: Verify = {}  # type: ignore[assignment]
    """The learning check, which `autotune verify` runs."""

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
            if not re.fullmatch(values.VARIABLE_NAME, name):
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

"""The settings that a trainer declares, against which a space file is checked."""

import math
from dataclasses import dataclass, field
from typing import Any

from autotune.errors import suggest


@dataclass(frozen=True)
class Setting:
    """Any setting can be a knob or be fixed. A default of None depends on the machine."""

    kind: type
    default: Any
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()

    def accept(self, value: Any) -> Any:
        """The value as the trainer takes it. Raises ValueError, saying what it must be."""
        if self.choices:
            if str(value).lower() not in self.choices:
                raise ValueError(f"cannot be {value!r}. {suggest(str(value), self.choices)}")
            return str(value).lower()
        if self.kind in (str, bool):
            if not isinstance(value, self.kind):
                noun = "text" if self.kind is str else "true or false"
                raise ValueError(f"must be {noun}, not {value!r}.")
            return value
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and abs(value) < math.inf and self.kind(value) == value):
            noun = "a whole number" if self.kind is int else "a number"
            raise ValueError(f"must be {noun}, not {value!r}.")
        if self.low is not None and value < self.low:
            raise ValueError(f"must be at least {self.low}, not {value}.")
        if self.high is not None and value > self.high:
            raise ValueError(f"must be at most {self.high}, not {value}.")
        return self.kind(value)


# Applied by the tuner, to any trainer.
TUNER_KNOBS = {"num_gpus": Setting(int, None, low=0), "num_threads": Setting(int, None, low=1)}


@dataclass(frozen=True)
class SettingsTable:
    """What a trainer declares about itself. An empty table accepts any name and any value."""

    name: str = ""
    settings: dict[str, Setting] = field(default_factory=dict)
    ratios: dict[str, str] = field(default_factory=dict)  # exact training ratios, as expressions
    rules: tuple[str, ...] = ()

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: s.default for name, s in self.settings.items() if s.default is not None}

    def accept(self, name: str, value: Any) -> Any:
        """The value as the trainer takes it. Raises ValueError, whose message follows the name."""
        if setting := self.settings.get(name) or TUNER_KNOBS.get(name):
            return setting.accept(value)
        if self.settings:
            raise ValueError(f"is not a knob of {self.name}. {suggest(name, self.settings)}")
        return value

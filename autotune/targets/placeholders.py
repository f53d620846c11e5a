"""Fills the ``{name}`` placeholders in a command, its variables and its config file."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.errors import ConfigError, KeyPath, errors_under, shown, suggest
from autotune.invocation import Invocation
from autotune.records import Config
from autotune.targets.config_file import patched

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")  # doubled braces are literal ones


@dataclass(frozen=True)
class InvocationTemplate:
    command: Sequence[str] = ()
    environ: Mapping[str, str] = field(default_factory=dict)
    config_name: str | None = None  # of the config file that each run gets a patched copy of
    config_text: str = ""
    config_changes: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def placeholders(self) -> set[str]:
        return {token[1] for _, text in self._texts() for token in _TOKEN.finditer(text)}

    def check(self, names: Iterable[str]) -> None:
        """Raises ConfigError for a stray brace, or a placeholder that has no value."""
        known = [*names, "seed", "trial_dir", "speed_trial"]
        if self.config_name is not None:
            known.append("config_file")
        for path, text in self._texts():
            for token in _TOKEN.finditer(text):
                if token[0] in ("{", "}"):
                    message = f"has a stray brace in {shown(text)}. Write a literal one twice."
                    raise ConfigError(message, *path)
                if token[1] is not None and token[1] not in known:
                    message = f"has the unknown placeholder {token[0]}. {suggest(token[1], known)}"
                    raise ConfigError(f"{message} Write a literal brace twice.", *path)
        if self.config_name is not None and "config_file" not in self.placeholders:
            raise ConfigError(
                "is patched, but the copy is never passed on. Put {config_file} in the command.",
                "config_file",
            )

    def fill(self, values: Config, seed: int, trial_dir: Path, speed_trial: bool) -> Invocation:
        """A user's value that is named like one of the run's own placeholders overrides it."""
        values = {"seed": seed, "trial_dir": str(trial_dir), "speed_trial": speed_trial, **values}
        files = {}
        if (name := self.config_name) is not None:
            values["config_file"] = str(trial_dir / name)
            changes = {key: _fill_value(own, values) for key, own in self.config_changes.items()}
            with errors_under("config_file"):
                files[name] = patched(name, self.config_text, changes)
        return Invocation(
            argv=tuple(filter(None, (_fill(word, values) for word in self.command))),
            environ={name: _fill(text, values) for name, text in self.environ.items()},
            folder=str(trial_dir) if files or "trial_dir" in self.placeholders else None,
            files=files,
        )

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
        yield from ((("command",), word) for word in self.command)
        yield from ((("environ", name), text) for name, text in self.environ.items())
        for key, change in self.config_changes.items():
            if isinstance(change, str):
                yield ("config_file", "set", key), change


def _fill(text: str, values: Config) -> str:
    return _TOKEN.sub(lambda m: m[0][0] if m[1] is None else _as_argument(values[m[1]]), text)


def _fill_value(template: Any, values: Config) -> Any:
    """A placeholder that stands alone keeps its value's type."""
    if not isinstance(template, str):
        return template
    alone = _TOKEN.fullmatch(template)
    return values[alone[1]] if alone and alone[1] is not None else _fill(template, values)


def _as_argument(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

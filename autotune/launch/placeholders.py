"""Fills the ``{name}`` placeholders in a command, its variables and its config file.

The loader writes what a shell would expand as placeholders too, so that a stored command holds no
variable's value and is never expanded twice:

- ``{$NAME}`` is an environment variable, and ``{$NAME:-text}`` or ``{$NAME-text}`` has a default.
- ``{$@NAME}`` is a whole word that is split at the spaces in its value.
- ``{''}`` is an empty argument that is passed on.
"""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.errors import ConfigError, KeyPath, errors_under, shown, suggest
from autotune.launch.config_file import patched
from autotune.launch.config_secrets import needed_secrets, revealed_config
from autotune.launch.digest import text_digest
from autotune.launch.flags import with_flag
from autotune.launch.secret_forms import MARKER
from autotune.launch.secrets import NUMBER_SUFFIX, Secrets
from autotune.records.invocation import Expanded, Invocation, SecretNumber, as_written
from autotune.records.measurements import Config

EMPTY_WORD = "{''}"
RUN_PLACEHOLDERS = ("seed", "trial_dir", "speed_trial", "config_file")

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")  # doubled braces are literal ones
_VARIABLE = re.compile(r"\$(?P<split>@?)(?P<name>[A-Za-z_]\w*)(?:(?P<colon>:?)-(?P<default>.*))?")
# These differ between two shells or two jobs of one user, and only say where things are kept.
_OF_THE_SESSION = re.compile(r"PWD|HOME|TMPDIR|HOSTNAME|DISPLAY|(SLURM|PBS|LSB|XDG)_\w+")
_NESTED = re.compile(r"(?<![${])\{([^{}]+)\}")


def escaped(text: str) -> str:
    """The template that gives this very text."""
    return text.replace("{", "{{").replace("}", "}}")


def readable(text: str) -> str:
    """The template with each variable as a shell writes it."""

    def written(token: re.Match[str]) -> str:
        is_variable = _VARIABLE.fullmatch(token[1] or "")
        return f"${{{token[1].lstrip('$@')}}}" if is_variable else token[0]

    return "" if text == EMPTY_WORD else _TOKEN.sub(written, text)


def has_placeholder(text: str) -> bool:
    return any(token[0] not in ("{{", "}}") for token in _TOKEN.finditer(text))


def with_literal_parts(text: str, change: Callable[[str], str]) -> str:
    """The template with a change to each literal text between its placeholders."""
    parts, done = [], 0
    kept = [token.span() for token in _TOKEN.finditer(text) if token[0] not in ("{{", "}}")]
    for start, end in (*kept, (len(text), len(text))):
        literal = _TOKEN.sub(lambda token: token[0][0], text[done:start])
        parts += [escaped(change(literal)), text[start:end]]
        done = end
    return "".join(parts)


def variables_in(text: str) -> Iterator[str]:
    return (reference["name"] for reference in _references(text))


def _references(text: str) -> Iterator[re.Match[str]]:
    return filter(None, (_VARIABLE.fullmatch(token[1] or "") for token in _TOKEN.finditer(text)))


@dataclass(frozen=True)
class InvocationTemplate:
    command: Sequence[str] = ()
    environ: Mapping[str, str] = field(default_factory=dict)
    config_name: str | None = None  # of the config file that each run gets a patched copy of
    config_text: str = ""
    config_changes: Mapping[str, Any] = field(default_factory=dict)
    config_encoding: str = "utf-8"
    trial_args: Sequence[str] = ()
    secrets: Secrets = field(default_factory=Secrets)
    flags: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def placeholders(self) -> set[str]:
        """Those that reach a real run."""
        texts = (text for path, text in self._texts() if path != ("trial_args",))
        changes = (*self.config_changes.values(), *self.overrides.values())
        nested = [change for change in changes if not isinstance(change, str)]
        names = {token[1] for text in texts for token in _TOKEN.finditer(text)}
        return names | set(_nested_names(nested))

    def check(self, names: Iterable[str]) -> None:
        """Raises ConfigError for a stray brace, or a placeholder that has no value."""
        known = [*names, *RUN_PLACEHOLDERS]
        if self.config_name is None:
            known.pop()
        for path, text in self._texts():
            for token in _TOKEN.finditer(text):
                if token[0] in ("{", "}"):
                    message = f"has a stray brace in {shown(text)}. Write a literal one twice."
                    raise ConfigError(message, *path)
                name = token[1]
                if name not in (None, *known, "''") and not _VARIABLE.fullmatch(name):
                    message = f"has the unknown placeholder {token[0]}. {suggest(name, known)}"
                    raise ConfigError(f"{message} Write a literal brace twice.", *path)
        if self.config_name is not None and "config_file" not in self.placeholders:
            raise ConfigError(
                "is patched, but the copy is never passed on. Put {config_file} in the command.",
                "config_file",
            )

    def refuse_unknown_values(self, fixed: Config) -> None:
        """Raises ConfigError for a variable or a secret that has no value in this process."""
        for path, text in self._texts():
            for reference in _references(text):
                if self._value_of(reference) is None:
                    name = reference["name"]
                    raise ConfigError(
                        f"uses ${name}, which is not set. Export it, or write ${{{name}:-}} if it "
                        "may be empty. Write \\$ for a dollar sign, as in Hydra's \\${name}.",
                        *path,
                    )
        texts = (*self._texts(), (("fixed",), json.dumps(fixed)))
        needed = [(path, name) for path, text in texts for name in MARKER.findall(text)]
        needed += [(("config_file",), name) for name in self._unknown_in_config()]
        for path, name in needed:
            if self.secrets.secret(name) is None:
                message = f"has a secret that the run folder does not store. Export {name}."
                raise ConfigError(message, *path)

    def variable_digests(self) -> dict[str, str]:
        """Of the variables whose values may change what is measured, by ``$NAME``."""
        return {
            f"${name}": text_digest([self._value_of(reference) or ""])
            for path, text in self._texts()
            for reference in _references(text)
            if not _OF_THE_SESSION.fullmatch(name := reference["name"])
            if path != ("environ", name) and not self.secrets.is_secret_variable(name)
        }

    def fill(
        self,
        values: Config,
        seed: int,
        trial_dir: Path,
        speed_trial: bool,
        unchanged: Collection[str] = (),
    ) -> Invocation:
        """A user's value that is named like one of the run's own placeholders overrides it.

        A flag, override or config key whose placeholders are all ``unchanged`` is left alone.
        """
        values = {"seed": seed, "trial_dir": str(trial_dir), "speed_trial": speed_trial, **values}
        files = {}
        if (name := self.config_name) is not None:
            values["config_file"] = str(trial_dir / name)
            changes = _changed(self.config_changes, unchanged)
            if changes or not unchanged or "{config_file}" not in self.flags.values():
                files[name] = self._config_copy(name, changes, values)
            else:
                unchanged = {*unchanged, "config_file"}
        argv = [argument for word in self.command for argument in self._arguments(word, values)]
        for key, text in _changed(self.flags, unchanged).items():
            argv = with_flag(argv, key, self.expand(text, values))
        for word in self.trial_args if speed_trial else ():
            argv += self._arguments(word, values)
        words = [*self.command, *(self.trial_args if speed_trial else ())]
        has_folder = "trial_dir" in self.placeholders or any("{trial_dir}" in w for w in words)
        overrides = _changed(self.overrides, unchanged)
        return Invocation(
            argv=tuple(argv),
            environ={name: self.expand(text, values) for name, text in self.environ.items()},
            folder=str(trial_dir) if files or has_folder else None,
            files=files,
            encoding=self.config_encoding,
            overrides={key: self._change(overrides.get(key), values) for key in self.overrides},
            secrets=self.secrets.references(),
        )

    def expand(self, text: str, values: Config | None = None) -> str:
        """Fills in variables, secrets and ``values``. Other placeholders stay as they are."""
        parts: list[str] = []
        done = 0
        for token in _TOKEN.finditer(text):
            parts += [
                self._with_secrets(text[done : token.start()]),
                self._token(token, values or {}),
            ]
            done = token.end()
        return _joined([*parts, self._with_secrets(text[done:])])

    def revealed(self, value: Any) -> Any:
        """Plain data, with each secret in place of its marker."""
        if isinstance(value, dict):
            return {name: self.revealed(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.revealed, value))
        if not isinstance(value, str) or not MARKER.search(value):
            return value
        text = self._with_secrets(value)
        if value.endswith(f"{NUMBER_SUFFIX}>") and re.fullmatch(r"-?[0-9]+", text):
            number = SecretNumber(text)
            number.written = value
            return number
        return text

    def _with_secrets(self, text: str) -> str:
        parts = MARKER.split(text)
        for index, name in list(enumerate(parts))[1::2]:
            shell = f'"${{{name}:?export this secret first}}"'
            parts[index] = _reference(name, self.secrets.secret(name), f"<secret:{name}>", shell)
        return _joined(parts)

    def _token(self, token: re.Match[str], values: Config) -> str:
        if (name := token[1]) is None:
            return token[0][0]
        if name in values:
            return self._with_secrets(_as_argument(values[name]))
        if not (reference := _VARIABLE.fullmatch(name)):
            return "" if token[0] == EMPTY_WORD else token[0]
        name, written = reference["name"], f"${{{name.lstrip('$@')}}}"
        shell = written if reference["split"] else f'"{written}"'
        value, is_secret = self._value_of(reference), self.secrets.is_secret_variable(name)
        return _reference(name, value, written, shell, is_secret)

    def _value_of(self, reference: re.Match[str]) -> str | None:
        value = self.secrets.variable(reference["name"])
        return (
            reference["default"] if value is None or (reference["colon"] and not value) else value
        )

    def _arguments(self, word: str, values: Config) -> list[str]:
        """A word that a placeholder leaves empty is left out, which is how a flag is tuned."""
        text = self.expand(word, values)
        if isinstance(text, Expanded) and word.startswith("{$@"):
            pieces = [Expanded(piece) for piece in re.findall(r"[^ \t\n]+", text)]
            for index, piece in enumerate(pieces):  # the first piece's reference stands for all
                vars(piece).update(vars(text) if index == 0 else {"has_secret": text.has_secret})
            return list(pieces)
        return [text] if text or isinstance(text, Expanded) or word == EMPTY_WORD else []

    def _config_copy(self, name: str, templates: Mapping[str, Any], values: Config) -> str:
        changes = {key: self._change(template, values) for key, template in templates.items()}
        original = self.secrets.config_text or revealed_config(
            name, self.config_text, self._with_secrets
        )
        with errors_under("config_file"):
            copy = Expanded(patched(name, original, changes))
            copy.written = patched(name, self.config_text, as_written(changes))
        references = list(_expanded_in(changes))
        unknown = (secret for part in references for secret in part.unknown)
        copy.unknown = (*self._unknown_in_config(), *unknown)
        copy.has_secret = original != self.config_text or any(p.has_secret for p in references)
        return copy if copy.written != copy or copy.unknown else str(copy)

    def _unknown_in_config(self) -> list[str]:
        if self.config_name is None or self.secrets.config_text:
            return []
        names = needed_secrets(self.config_name, self.config_text)
        return [name for name in names if self.secrets.secret(name) is None]

    def _change(self, template: Any, values: Config) -> Any:
        """A placeholder that stands alone keeps its value's type."""
        if not isinstance(template, str):
            return self.revealed(_fill_nested(template, values))
        alone = _TOKEN.fullmatch(template)
        if alone and alone[1] in values:
            return self.revealed(values[alone[1]])
        return self.expand(template, values)

    def _texts(self) -> Iterator[tuple[KeyPath, str]]:
        yield from ((("command",), word) for word in self.command)
        yield from ((("trial_args",), word) for word in self.trial_args)
        yield from ((("environ", name), text) for name, text in self.environ.items())
        for key, change in self.config_changes.items():
            if isinstance(change, str):
                yield ("config_file", "set", key), change
        yield from ((("flags", key), text) for key, text in self.flags.items())
        for key, change in self.overrides.items():
            if isinstance(change, str):
                yield ("overrides", key), change


def _changed(templates: Mapping[str, Any], unchanged: Collection[str]) -> dict[str, Any]:
    names = {key: set(_nested_names(template)) for key, template in templates.items()}
    return {k: v for k, v in templates.items() if not names[k] or names[k] - set(unchanged)}


def _expanded_in(value: Any) -> Iterator[Expanded | SecretNumber]:
    if isinstance(value, Expanded | SecretNumber):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _expanded_in(item)


def _reference(
    name: str, value: str | None, written: str, shell: str, is_secret: bool = True
) -> Expanded:
    text = Expanded(written if value is None else value)
    text.written, text.shell, text.has_secret = written, shell, is_secret
    text.unknown = (name,) if value is None else ()
    return text


def _joined(parts: list[str]) -> str:
    references = [part for part in parts if isinstance(part, Expanded)]
    if not references:
        return "".join(parts)
    text = Expanded("".join(parts))
    for part in parts:
        text.written += part.written if isinstance(part, Expanded) else part
        text.shell += part.shell if isinstance(part, Expanded) else part and shlex.quote(part)
    text.has_secret = any(part.has_secret for part in references)
    text.unknown = tuple(name for part in references for name in part.unknown)
    return text


def _lone_name(value: Any) -> str | None:
    """To YAML, a placeholder without quotes is a mapping of one key and no value."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return str(next(iter(value)))
    alone = _NESTED.fullmatch(value) if isinstance(value, str) else None
    return alone[1] if alone else None


def _nested_names(value: Any) -> Iterator[str]:
    if name := _lone_name(value):
        yield name
    elif isinstance(value, str):
        yield from _NESTED.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nested_names(item)


def _fill_nested(value: Any, values: Config) -> Any:
    """Inside a list or a mapping, braces around anything but a known name are literal."""
    if (name := _lone_name(value)) and name in values:
        return values[name]
    if isinstance(value, dict):
        return {key: _fill_nested(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_fill_nested(item, values) for item in value]
    if isinstance(value, str):
        return _NESTED.sub(lambda m: _as_argument(values[m[1]]) if m[1] in values else m[0], value)
    return value


def _as_argument(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

"""Takes the secrets out of a request, so that neither the run folder nor a report holds them."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

from autotune.launch.config_secrets import hidden_config
from autotune.launch.placeholders import has_placeholder, variables_in, with_literal_parts
from autotune.launch.secret_forms import (
    MARKER,
    is_secret,
    may_be_secret,
    names_a_secret,
    scheme_length,
    secrets_in,
    variable_name,
)
from autotune.launch.secrets import LEAST_TELLING_CHARS, NUMBER_SUFFIX, Secrets
from autotune.space.request import Request

_MAY_HOLD_SECRETS = {
    *("trainer", "command", "trial_args", "flags", "overrides"),
    *("environ", "fixed", "config_file"),
}

# A run's request is read back from its folder, which has no secrets. They are found again here.
_by_request: dict[str, Secrets] = {}


def secrets_of(request: Request) -> Secrets:
    """``request`` has been through ``without_secrets``."""
    return _by_request.setdefault(repr(_keys(request)), Secrets())


def without_secrets(request: Request) -> Request:
    """The request with a marker in place of each secret. A second call changes nothing."""
    known, marked = secrets_of(request), MARKER.findall(repr(_keys(request)))
    finder = _Finder(known, marked)
    finder.in_request(request)  # the second pass also hides a value where no name gives it away
    hidden = finder.in_request(request)
    secrets = secrets_of(hidden)
    _add(known, secrets)
    _add(finder.secrets, secrets)
    if (file := request.config_file) and file != hidden.config_file:
        is_original = "<secret" not in file.text
        secrets.config_text = file.text if is_original else known.config_text
    return hidden


def share_secrets(source: Request, copy: Request) -> None:
    """For a request that was made from one whose secrets were hidden already."""
    _add(secrets_of(source), secrets_of(copy))
    _Comparison(source, secrets_of(copy)).respelled(copy)


def respelled(stored: Request, given: Request) -> Request:
    """``stored`` with the text of ``given`` wherever they differ only in their secrets.

    A marker may have another name there, or stand for what is no secret. Both requests have been
    through ``without_secrets``.
    """
    return _Comparison(given, Secrets()).respelled(stored)


def _keys(request: Request) -> dict[str, Any]:
    return request.model_dump(include=_MAY_HOLD_SECRETS)


def _add(found: Secrets, known: Secrets) -> None:
    known.values |= found.values
    known.variables |= found.variables
    known.secret_variables |= found.secret_variables
    known.workdir = known.workdir or found.workdir


class _Comparison:
    """Compares a stored request with a ``given`` one, and notes what its markers stand for."""

    def __init__(self, given: Request, noted: Secrets) -> None:
        self._given, self._noted, self._secrets = given, noted, secrets_of(given)

    def respelled(self, stored: Request) -> Request:
        before, now = _keys(stored), _keys(self._given)
        changes = {
            key: self._data(before[key], now[key]) for key in before.keys() - {"config_file"}
        }
        if (file := stored.config_file) and (given := self._given.config_file):
            original, text = self._secrets.config_text or given.text, file.text
            if self._is_same(text, given.text, original, self._revealed(given.text)):
                text, self._noted.config_text = given.text, original
            update = {"set": self._data(file.set, given.set), "text": text}
            changes["config_file"] = file.model_copy(update=update)
        return stored.model_copy(update=changes)

    def _data(self, stored: Any, given: Any) -> Any:
        if isinstance(stored, dict) and isinstance(given, dict):
            return {key: self._data(item, given.get(key)) for key, item in stored.items()}
        if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
            return list(map(self._data, stored, given))
        if isinstance(stored, str) and isinstance(given, str) and stored != given:
            return given if self._is_same(stored, given, self._revealed(given)) else stored
        return stored

    def _is_same(self, stored: str, given: str, *with_values: str) -> bool:
        if stored == given:
            return True
        pattern = "".join(_pattern_parts(stored))
        matches = (re.fullmatch(pattern, text) for text in (given, *with_values))
        if not (match := next(filter(None, matches), None)):
            return False
        for name, text in zip(MARKER.findall(stored), match.groups(), strict=True):
            if not has_placeholder(text) and not MARKER.search(value := self._revealed(text)):
                self._noted.values[name] = value
        return True

    def _revealed(self, text: str) -> str:
        return MARKER.sub(lambda marker: self._secrets.values.get(marker[1], marker[0]), text)


def _pattern_parts(stored: str) -> Iterator[str]:
    """A marker stands for the rest of a word, for what is in quotes, or for a run of non-spaces."""
    texts = MARKER.split(stored)[::2]
    yield re.escape(texts[0])
    for before, after in pairwise(texts):
        if before.endswith(("'", '"')):
            yield rf"([^{before[-1]}]+)"
        else:
            yield r"(\S+?)" if after or "\n" in stored else r"([\s\S]+)"
        yield re.escape(after)


class _Finder:
    def __init__(self, known: Secrets, marked: list[str]) -> None:
        """``marked`` are the names that the request has markers for already."""
        self.secrets = Secrets()
        self._values = {name: known.secret(name) or "" for name in marked}
        self._passed_as: dict[str, str] = {}  # as in {"k": "--api-key"} for --api-key {k}

    def in_request(self, request: Request) -> Request:
        changes = {
            "environ": self._data(request.environ, "", self._template),
            "command": request.command and self._words(request.command),
            "trial_args": self._words(request.trial_args),
            "flags": self._data(request.flags, "", self._template),
            "overrides": self._data(request.overrides, "", self._template),
            "fixed": {
                name: self._data(value, self._passed_as.get(name, name), self.value)
                for name, value in request.fixed.items()
            },
        }
        if file := request.config_file:
            update = {
                "set": self._data(file.set, "", self._template),
                "text": hidden_config(os.path.basename(file.path), file.text, self),
            }
            changes["config_file"] = file.model_copy(update=update)
        return request.model_copy(update=changes)

    def value(self, name: str, text: str, is_number: bool = False) -> str:
        start = scheme_length(text)
        if is_secret(name, text[start:]):
            marker = self._keep(variable_name(name), text[start:], is_number)
            return text[:start] + marker
        if is_number:
            return text
        # As in --password=..., whose value is all the rest, whatever characters it has.
        named = re.fullmatch(r"([-+]*[\w.-]+)=(?!([\"']).*\2$)(.+)", text, re.DOTALL)
        if named and is_secret(named[1], named[3]):
            return f"{named[1]}={self.value(named[1], named[3])}"
        return self.text(text)

    def text(self, text: str, is_prose: bool = False) -> str:
        found = list(secrets_in(text, is_prose))
        markers = [self._keep(name, text[start:end]) for name, start, end in found]
        for marker, (_, start, end) in reversed(list(zip(markers, found, strict=True))):
            text = text[:start] + marker + text[end:]
        for name, value in self._values.items():
            if len(value) >= LEAST_TELLING_CHARS and not name.endswith(NUMBER_SUFFIX):
                alone = rf"(?<!<secret:)(?<![\w{{$-]){re.escape(value)}(?!\w)"
                text = re.sub(alone, f"<secret:{name}>", text)
        return text

    def _keep(self, name: str, value: str, is_number: bool = False) -> str:
        """Returns the marker that stands for the value."""
        suffix = NUMBER_SUFFIX if is_number else ""
        same = (
            known
            for known, kept in self._values.items()
            if kept == value and known.endswith(NUMBER_SUFFIX) == is_number
        )
        numbers = range(1, len(self._values) + 2)
        names = (f"{name}_{n}{suffix}" if n > 1 else name + suffix for n in numbers)
        name = next(same, None) or next(free for free in names if free not in self._values)
        self._values[name] = self.secrets.values[name] = value
        return f"<secret:{name}>"

    def _words(self, words: list[str]) -> list[str]:
        hidden, flag = [], ""
        for word in words:
            is_value = flag and not word.startswith("--")
            hidden.append(self._template(flag if is_value else "", word))
            if re.fullmatch(r"--?[\w.-]+", word) and hidden[-1] == word:
                flag = word
            elif not flag.endswith("s") or word.startswith("-"):  # --api-keys takes several
                flag = ""
        return hidden

    def _data(self, value: Any, name: str, hide: Callable[[str, str], str]) -> Any:
        if isinstance(value, dict):
            return {
                key: self._data(item, name if names_a_secret(name) else key, hide)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._data(item, name, hide) for item in value]
        if type(value) is int and is_secret(name, str(value)):
            return self.value(name, str(value), is_number=True)
        return hide(name, value) if isinstance(value, str) else value

    def _template(self, name: str, text: str) -> str:
        variables = set(variables_in(text))
        self.secrets.variables |= variables
        label = name if may_be_secret(name) else re.split("[=:]", text)[0]
        if may_be_secret(label) or re.search(r"://.*\}@|Bearer", text):
            self.secrets.secret_variables |= variables - {"HOME", "PWD"}
            if placeholder := re.fullmatch(r"(?:[^{}]*[= ])?\{([^{}]+)\}", text):
                self._passed_as[placeholder[1]] = label
        if has_placeholder(text):  # a part between placeholders is not the whole value
            return with_literal_parts(text, self.text)
        return with_literal_parts(text, lambda literal: self.value(name, literal))

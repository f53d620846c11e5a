"""Takes the secrets out of a request, so that neither the run folder nor a report holds them."""

import re
from collections.abc import Callable
from typing import Any

from autotune.config.request import Request
from autotune.targets.placeholders import variables_in
from autotune.targets.secrets import (
    LEAST_TELLING_CHARS,
    Secrets,
    is_secret,
    may_be_secret,
    secrets_in,
    variable_name,
)

_MAY_HOLD_SECRETS = {
    *("trainer", "command", "trial_args", "flags", "overrides"),
    *("environ", "fixed", "config_file"),
}

# A run's request is read back from its folder, which has no secrets. They are found again here.
_by_request: dict[str, Secrets] = {}


def secrets_of(request: Request) -> Secrets:
    """``request`` has been through ``without_secrets``."""
    return _by_request.setdefault(repr(request.model_dump(include=_MAY_HOLD_SECRETS)), Secrets())


def without_secrets(request: Request) -> Request:
    """The request with a marker in place of each secret. A second call changes nothing."""
    finder = _Finder()
    finder.in_request(request)  # the second pass also hides a value where no name gives it away
    hidden = finder.in_request(request)
    _add(finder.secrets, secrets_of(hidden))
    return hidden


def share_secrets(source: Request, copy: Request) -> None:
    """For a request that was made from one whose secrets were hidden already."""
    _add(secrets_of(source), secrets_of(copy))


def _add(found: Secrets, known: Secrets) -> None:
    known.values |= found.values
    known.variables |= found.variables
    known.secret_variables |= found.secret_variables


class _Finder:
    def __init__(self) -> None:
        self.secrets = Secrets()
        self._passed_as: dict[str, str] = {}  # as in {"k": "--api-key"} for --api-key {k}

    def in_request(self, request: Request) -> Request:
        changes = {
            "environ": self._data(request.environ, "", self._template),
            "command": request.command and self._words(request.command),
            "trial_args": self._words(request.trial_args),
            "flags": self._data(request.flags, "", self._template),
            "overrides": self._data(request.overrides, "", self._template),
            "fixed": {
                name: self._data(value, self._passed_as.get(name, name), self._value)
                for name, value in request.fixed.items()
            },
        }
        if file := request.config_file:
            own = {"set": self._data(file.set, "", self._template), "text": self._text(file.text)}
            changes["config_file"] = file.model_copy(update=own)
        return request.model_copy(update=changes)

    def _words(self, words: list[str]) -> list[str]:
        hidden = []
        for before, word in zip(["", *words], words, strict=False):
            if named := re.fullmatch(r"([-+]*[\w.-]+=)(.+)", word):
                hidden.append(named[1] + self._template(named[1][:-1], named[2]))
            else:
                follows_flag = re.fullmatch(r"--?[\w.-]+", before) and not word.startswith("-")
                hidden.append(self._template(before if follows_flag else "", word))
        return hidden

    def _data(self, value: Any, name: str, hide: Callable[[str, str], str]) -> Any:
        if isinstance(value, dict):
            return {key: self._data(item, key, hide) for key, item in value.items()}
        if isinstance(value, list):
            return [self._data(item, name, hide) for item in value]
        return hide(name, value) if isinstance(value, str) else value

    def _template(self, name: str, text: str) -> str:
        variables = set(variables_in(text))
        self.secrets.variables |= variables
        if may_be_secret(name) or re.search(r"://.*\}@|Bearer", text):
            self.secrets.secret_variables |= variables - {"HOME", "PWD"}
            if placeholder := re.fullmatch(r"\{([^{}]+)\}", text):
                self._passed_as[placeholder[1]] = name
        return self._text(text) if {"{", "}"} & set(text) else self._value(name, text)

    def _value(self, name: str, text: str) -> str:
        if is_secret(name, text):
            return self.secrets.keep(variable_name(name), text)
        return self._text(text)

    def _text(self, text: str) -> str:
        spans = [span for span in secrets_in(text) if "{" not in text[span[1] : span[2]]]
        markers = [self.secrets.keep(name, text[start:end]) for name, start, end in spans]
        for marker, (_, start, end) in reversed(list(zip(markers, spans, strict=True))):
            text = text[:start] + marker + text[end:]
        for name, value in self.secrets.values.items():
            if len(value) >= LEAST_TELLING_CHARS:
                alone = rf"(?<!<secret:)(?<![\w{{$-]){re.escape(value)}(?!\w)"
                text = re.sub(alone, f"<secret:{name}>", text)
        return text

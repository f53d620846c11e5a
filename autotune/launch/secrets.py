"""Keeps API keys, tokens and passwords out of what is stored or shown.

A request holds ``<secret:NAME>`` in place of each. The value is known only to the process that read
it from the user's file, and otherwise comes from the environment variable NAME.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, quote_plus

from autotune.launch.secret_forms import MARKER, Found, is_secret, merged, secrets_in
from autotune.records.text import spliced

# A shorter value could be part of any text, so it is hidden only as a whole word.
LEAST_TELLING_CHARS = 8
# The name of a secret ends so if it was given as a number, since its marker is text.
NUMBER_SUFFIX = "_NUMBER"


@dataclass
class Secrets:
    """What this process knows of one request's secrets and variables."""

    values: dict[str, str] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)  # the names that the request refers to
    secret_variables: set[str] = field(default_factory=set)  # those that stand where a secret would
    workdir: str | None = None
    config_text: str | None = None  # the config file as the user wrote it, if it has secrets

    def secret(self, name: str) -> str | None:
        return self.values.get(name) or os.environ.get(name)

    def variable(self, name: str) -> str | None:
        return self.workdir if name == "PWD" and self.workdir else os.environ.get(name)

    def is_secret_variable(self, name: str) -> bool:
        value = self.variable(name) or ""
        return name in self.secret_variables or is_secret(name, value) or any(secrets_in(value))

    def references(self) -> dict[str, str]:
        """What is written in place of each value that a trainer is given, by that value."""
        variables = {name: os.environ.get(name, "") for name in self.variables}
        return {
            **{
                value: f"${name}"
                for name, value in variables.items()
                if len(value) >= LEAST_TELLING_CHARS and not value.startswith("/")
            },
            **{value: f"<secret:{name}>" for name, value in self.values.items()},
        }

    def hide(self, text: str) -> str:
        """A trainer's own words, such as the reason for a failure, fit to be stored and shared."""
        return text and self.mask().hide(text)

    def mask(self) -> "Mask":
        """For hiding the secrets in many texts."""
        return Mask(ambient_secrets(self.workdir) | self.references())


def ambient_secrets(workdir: str | None) -> dict[str, str]:
    """As ``Secrets.references``, for those that a trainer finds in its environment or in .env."""
    secrets = {value: f"${name}" for name, value in os.environ.items() if is_secret(name, value)}
    with contextlib.suppress(OSError):
        if workdir and (file := Path(workdir, ".env")).is_file():
            text = re.sub(r" #.*", "", file.read_text("utf-8", "replace"))
            found = secrets_in(text, is_prose=True)
            secrets |= {text[start:end]: f"<secret:{name}>" for name, start, end in found}
    return {value: name for value, name in secrets.items() if len(value) >= LEAST_TELLING_CHARS}


class Mask:
    """Hides known values, however they are escaped, and what its name or form gives away."""

    def __init__(self, references: Mapping[str, str]) -> None:
        self._references = {
            spelling: reference
            for value, reference in references.items()
            for spelling in _spellings(value)
        }
        self.longest_secret = max(map(len, self._references), default=0)

    def hide(self, text: str) -> str:
        return _replaced(text, [*self._known(text), *self._cut_short(text), *_given_away(text)])

    def hide_known(self, text: str) -> str:
        return _replaced(text, self._known(text))

    def hide_part(self, output: bytes, start: int, end: int) -> bytes:
        """``output[start:end]``, also without the parts of secrets that reach beyond it."""
        text = output.decode("latin-1")  # one character for each byte, so that the indices hold
        found = (
            Found(item.name, max(item.start, start) - start, min(item.end, end) - start)
            for item in (*self._known(text), *self._cut_short(text), *_given_away(text))
            if item.start < end and item.end > start
        )
        return _replaced(text[start:end], found).encode("latin-1", "replace")

    def _known(self, text: str) -> Iterator[Found]:
        for value, reference in self._references.items():
            if value in text:
                is_short = len(value) < LEAST_TELLING_CHARS and value.isalnum()
                # A short number is also not hidden as a part of a longer one, such as 0.1234.
                pattern = rf"(?<!\w)(?<!\d\.){value}(?!\w)" if is_short else re.escape(value)
                for match in re.finditer(f"({pattern})|{MARKER.pattern}", text):
                    yield from [Found(reference, *match.span())] if match[1] else []

    def _cut_short(self, text: str) -> Iterator[Found]:
        """A long reason or line of source is cut short, perhaps within a secret."""
        kept = text.removesuffix("...")
        least = 4 if kept != text else LEAST_TELLING_CHARS
        for value, reference in self._references.items():
            start = kept.find(value[:least], max(len(kept) - len(value) + 1, 0))
            while start >= 0 and not value.startswith(kept[start:]):
                start = kept.find(value[:least], start + 1)
            if start >= 0:
                yield Found(reference, start, len(kept))


def _given_away(text: str) -> Iterator[Found]:
    found = secrets_in(text, is_prose=True)
    return (Found(f"<secret:{name}>", start, end) for name, start, end in found)


def _replaced(text: str, found: Iterable[Found]) -> str:
    """The name of each is the text to put in its place."""
    return spliced(text, ((start, end, reference) for reference, start, end in merged(found)))


@lru_cache(maxsize=256)
def _spellings(value: str) -> frozenset[str]:
    """The ways in which Python, JSON, YAML, a shell and a URL write it, and each of its lines."""
    lines = (line.strip() for line in value.splitlines())
    raw = os.fsencode(value)
    plain = {value, *(line for line in lines if len(line) >= LEAST_TELLING_CHARS)}
    spellings = plain | {quote(raw), quote(raw, safe=""), quote_plus(raw), repr(raw)[2:-1]}
    spellings |= {value.replace("'", "''"), value.replace("'", "'\"'\"'")}
    for _ in range(2):  # as for JSON within a repr
        for text in list(spellings):
            spellings |= {repr(text)[1:-1], repr(f'"{text}')[2:-1], json.dumps(text)[1:-1]}
            spellings.add(json.dumps(text, ensure_ascii=False)[1:-1])
    as_in_a_log = {os.fsencode(text).decode("latin-1") for text in spellings}
    return frozenset(filter(None, spellings | as_in_a_log))

"""The exceptions that users catch. A failed trial is a record, not an exception."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AutotuneError(Exception):
    """Base of every error that autotune raises."""


class SpaceError(AutotuneError):
    """The space file, or the arguments that stand for it, cannot be searched."""


class TrainerError(AutotuneError):
    """The baseline could not be measured, so there is nothing to compare with."""


class ResumeError(AutotuneError):
    """A run folder cannot be opened or continued."""


KeyPath = tuple[str | int, ...]


class ConfigError(ValueError):
    """A wrong value under one key of a space file. Users get it as a SpaceError.

    ``message`` continues a sentence that starts with the key's name, as in "must be a number".
    The loader adds that name, the file and the line.
    """

    def __init__(self, message: str, *path: str | int, line: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.path: KeyPath = path
        self.line = line


@contextmanager
def errors_under(*parents: str | int) -> Iterator[None]:
    """Puts these keys in front of the path of a ConfigError that the block raises."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(error.message, *parents, *error.path, line=error.line) from None


def shown(value: object) -> str:
    """The value's repr, shortened to fit an error message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def suggest(name: str, valid: Iterable[str]) -> str:
    """The sentence that ends an error about an unknown name."""
    by_folded = {option.lower(): option for option in valid}
    if close := get_close_matches(name.lower(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else ""

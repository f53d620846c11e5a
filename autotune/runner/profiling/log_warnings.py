"""Finds the warnings that libraries wrote to a run's log."""

import re
from collections.abc import Iterable, Iterator

_PYTHONS = re.compile(r"(?:^|\s|\])(?P<file>[^\s\]][^:\]]*):(?P<line>\d+): (\w*Warning): (.+)")
_LOGGED = re.compile(r"\bWARNING\b[:\] ]+(?:(?:tensorflow|absl|root):)?(.+)")
_ABOUT_COST = re.compile(
    r"slow|memory|performance|inefficien|expensive|retrac|recompil|take longer", re.I
)
_OTHER_LIBRARY = re.compile(r"-packages/(?!torch|tensorflow|keras|jax|stable_baselines3|tianshou)")
_ABOUT_VERSIONS = re.compile(r"deprecat|FutureWarning|unmaintained|out of date", re.I)
_MOST_WARNINGS, _MOST_CHARS = 4, 400


def warnings_in(lines: Iterable[str]) -> list[tuple[str, str, int]]:
    """The text, file and line of each. Those about speed or memory come first.

    Of the others, only those of the libraries that train are kept.
    """
    distinct: dict[str, tuple[str, str, int]] = {}
    for text, file, line in _warnings(lines):
        if not _ABOUT_VERSIONS.search(text):
            text = re.sub(r" \(Triggered internally at .*", "", text).removeprefix("WARN: ")
            distinct.setdefault(re.sub(r"\d+", "", text), (text[:_MOST_CHARS], file, line))
    return sorted(distinct.values(), key=lambda entry: not is_about_cost(entry[0]))[:_MOST_WARNINGS]


def is_about_cost(text: str) -> bool:
    return bool(_ABOUT_COST.search(text))


def _warnings(lines: Iterable[str]) -> Iterator[tuple[str, str, int]]:
    for line in lines:
        line = line[-10 * _MOST_CHARS :]
        if "Warning: " in line and (match := _PYTHONS.search(line)):
            is_wanted = is_about_cost(match[4]) or not _OTHER_LIBRARY.search(match["file"])
            if is_wanted and not _ABOUT_VERSIONS.search(match[3]):
                yield match[4], match["file"], int(match["line"])
        elif (match := _LOGGED.search(line)) and is_about_cost(match[1]):
            yield match[1], "", 0

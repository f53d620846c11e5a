"""The two streams: results go to stdout, and progress and errors to stderr."""

import contextlib
import os
import sys

from rich.console import Console, Group, RenderableType
from rich.segment import Segments
from rich.text import Text

from autotune.records.text import printable

_FILE_WIDTH = 120


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A search goes on when whoever read its output has gone."""
        self.quiet = True


def open_closed_streams() -> None:
    """Otherwise the next file to be opened would take a closed stream's number, and its output."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # the lowest free number
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(number, "w" if number else "r", closefd=False))


def console(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    with contextlib.suppress(AttributeError, OSError):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    width = None if stream.isatty() else _FILE_WIDTH
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def say(to: Console, content: RenderableType) -> None:
    """On a terminal, prose wraps between words. Strings and ``no_wrap`` text stay whole, so that
    they can be copied. In a file, every line stays whole.
    """
    for part in content.renderables if isinstance(content, Group) else [content]:
        with contextlib.suppress(OSError):  # the terminal has hung up, or its disk is full
            shown = Text(printable(part), no_wrap=True) if isinstance(part, str) else part
            is_whole = isinstance(shown, Text) and (bool(shown.no_wrap) or not to.is_terminal)
            to.print(shown, soft_wrap=is_whole or isinstance(shown, Segments))


def show(content: RenderableType) -> None:
    say(console(stderr=False), content)


def show_on_stderr(message: str) -> None:
    say(console(stderr=True), message)

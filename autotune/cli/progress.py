"""Progress on stderr: a line per measurement, and on a terminal a live status below them."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from autotune.analysis.trials import Trial
from autotune.cli.console import console, say
from autotune.records import RATE, Measurement
from autotune.report.terminal import plain
from autotune.report.words import measurement_line
from autotune.study.progress import Listener, Step
from autotune.text import figure


class _Display:
    def __init__(self, to: Console) -> None:
        self._console = to
        self._start = self._step_start = time.monotonic()
        self._step: Step | None = None

    def notice(self, message: str) -> None:
        say(self._console, plain(message))

    def started(self, step: Step) -> None:
        self._step, self._step_start = step, time.monotonic()

    def finished(self, step: Step, measurement: Measurement, trial: Trial | None) -> None:
        line = measurement_line(step.label, step.config, measurement, trial)
        if trial and not self._console.is_interactive and (left := self._time_left()):
            line += f"  [{left}]"
        say(self._console, plain(line))

    def status(self) -> RenderableType:
        parts = [_clock(time.monotonic() - self._start)]
        if step := self._step:
            parts += [f"measuring {step.label}", self._time_left()]
            if step.best:
                rate = figure(step.best.metrics[RATE])
                parts.append(f"best so far {rate} steps/s (trial {step.best.number})")
        return Text(" | ".join(filter(None, parts)), "cyan", no_wrap=True, overflow="ellipsis")

    def _time_left(self) -> str:
        if self._step is None or self._step.seconds_left is None:
            return ""
        spent = time.monotonic() - self._step_start
        how = "at most" if self._step.is_upper_bound else "about"
        return f"{how} {_clock(max(self._step.seconds_left - spent, 0))} left"


@contextlib.contextmanager
def progress_display() -> Iterator[Listener]:
    stderr = console(stderr=True)
    display = _Display(stderr)
    if not stderr.is_interactive:
        yield display
        return
    # Once a second: drawing takes the tuner's time from the cores that are being measured.
    live = Live(get_renderable=display.status, console=stderr, refresh_per_second=1, transient=True)
    try:
        live.start()
        yield display
    finally:
        with contextlib.suppress(OSError):  # the terminal has hung up
            live.stop()


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
    )

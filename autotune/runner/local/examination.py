"""Has a profiled trainer examined once its rate is known, while it goes on training."""

import time
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

from autotune.agent.profiler import EXAMINE_FILE, SWITCH_OFF_FILE, gpu_waits
from autotune.agent.profiler.examination import MOST_SEC
from autotune.agent.profiler.switches import CAN_BE_TURNED_OFF
from autotune.records.measurements import Span
from autotune.records.text import significant
from autotune.runner.local.trial_process import TrialProcess
from autotune.runner.measuring.rates import rates_over
from autotune.runner.measuring.stream import Stream
from autotune.runner.profiling.builder import Sampled
from autotune.runner.profiling.process_files import ProcessFiles
from autotune.runner.sensors.host import allowed_cpus
from autotune.runner.sensors.host_sensor import ThreadUse

_CENSUS_SEC = 2.5
# After its switches are turned off, a trainer settles, and is then measured over whole cycles.
_SETTLE_SEC, _LEAST_SEC, _MOST_SEC = 0.6, 2.0, 10.0


def examine(
    trainer: TrialProcess,
    folder: Path,
    interval_sec: float,
    threads: dict[int, ThreadUse],
    goes_on: Callable[[], bool],
) -> Sampled:
    """``goes_on`` waits for a moment, and returns False if the trainer has ended or must end."""
    files, stream = ProcessFiles(folder), trainer.stop.stream

    def wait(is_done: Callable[[], object], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline and goes_on():
            pass

    def is_examined() -> bool:
        processes = files.read()
        awaited = [p for p in processes if p.is_working or p.latest.get("is_env_worker")]
        if not awaited:
            return not processes or any(process.examination for process in processes)
        return all(process.examination or "error" in process.latest for process in awaited)

    (folder / EXAMINE_FILE).touch()
    uses_gpu = any(process.latest.get("uses_gpu") for process in files.read())
    wait(is_examined, uses_gpu * gpu_waits.MOST_SEC + MOST_SEC + _CENSUS_SEC)
    rate = None
    if any(CAN_BE_TURNED_OFF.intersection(p.latest.get("switches", ())) for p in files.read()):
        (folder / SWITCH_OFF_FILE).touch()
        start = time.monotonic() + _SETTLE_SEC
        wait(lambda: _span_from(stream, start), _MOST_SEC)
        if span := _span_from(stream, start):
            rate = significant(rates_over(stream, span).steps)
    processes = [process for process in files.read() if process.latest]
    cores, began = len(allowed_cpus()), stream.stepping.times[0]
    return Sampled(processes, interval_sec, cores, began, rate, trainer.log.kept_lines(), threads)


def _span_from(stream: Stream, start: float) -> Span | None:
    times = stream.cycle_boundaries[bisect_left(stream.cycle_boundaries, start) :]
    return Span(times[0], times[-1]) if times and times[-1] - times[0] >= _LEAST_SEC else None

"""Runs scripts to their end under the probe, and adds up what it reported."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import autotune.agent
from autotune.agent.protocol import READINGS_FIFO, TRIAL_VARIABLE, Reading, TrialContext, decode
from autotune.runner.local.launcher import Fifo

STARTUP = Path(autotune.agent.__file__).parent / "startup"
_TIMEOUT_SEC = 240
# A script calls `tell` with what it knows itself, which comes back as `Totals.told`.
_TELL = (
    "import json\ndef tell(value): print('\\ntold', json.dumps(value, default=int), flush=True)\n"
)
_FORK_FOR_EACH_LINE = """
import multiprocessing, sys
for line in sys.stdin:
    child = multiprocessing.get_context("fork").Process(
        target=exec, args=(json.loads(line), globals())
    )
    child.start()
    child.join()
    print(f"\\nended {child.exitcode}", flush=True)
"""


@dataclass(frozen=True)
class Totals:
    steps: int
    updates: int
    samples: int
    episodes: int
    return_sum: float
    evaluation_steps: int
    phase_sec: dict[str, float]
    output: str = field(repr=False)
    readings: list[Reading] = field(repr=False)

    @property
    def work(self):
        return self.steps, self.updates, self.samples

    @property
    def told(self):
        return json.loads(self.output.rsplit("\ntold ", 1)[1].splitlines()[0])


def script(*parts, name="script.py"):
    """Writes these parts to the working folder as one script."""
    Path(name).write_text(_TELL + "\n".join(map(textwrap.dedent, parts)))
    return name


def run(*command, environ=None):
    with _Probed(command, environ or {}) as probed:
        totals = probed.listen(until=lambda: False)
        assert probed.process.returncode == 0, totals.output
        return totals


def run_python(*parts, python=sys.executable, environ=None):
    return run(python, script(*parts), environ=environ)


@contextlib.contextmanager
def forking(*preamble):
    """Gives a function that runs code in a fresh fork, so that slow imports are paid for once."""
    program = _TELL + "\n".join(map(textwrap.dedent, preamble)) + _FORK_FOR_EACH_LINE
    with _Probed([sys.executable, "-c", program], {"CUDA_VISIBLE_DEVICES": ""}) as probed:

        def run_in_fork(*parts):
            code = "\n".join(map(textwrap.dedent, parts))
            print(json.dumps(code), file=probed.process.stdin, flush=True)
            totals = probed.listen(until=lambda: "\nended " in probed.log.read_text())
            probed.log.write_text("")
            assert "\nended 0" in totals.output, totals.output
            return totals

        yield run_in_fork


class _Probed(contextlib.ExitStack):
    def __init__(self, command, environ):
        super().__init__()
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._fifo = self.enter_context(contextlib.closing(Fifo(folder / READINGS_FIFO)))
        self.log = folder / "output"
        environ = {**os.environ, "OMP_NUM_THREADS": "1", **environ}
        environ[TRIAL_VARIABLE] = TrialContext(str(folder), seed=7, speed_trial=True).encode()
        paths = [str(STARTUP), environ.get("PYTHONPATH")]
        environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        process = subprocess.Popen(
            command,
            env=environ,
            stdin=subprocess.PIPE,
            stdout=self.enter_context(self.log.open("a")),
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )
        self.process = self.enter_context(process)
        self.callback(self._end)

    def listen(self, until):
        lines, deadline = [], time.monotonic() + _TIMEOUT_SEC
        while self.process.poll() is None and not until():
            assert time.monotonic() < deadline, self.log.read_text()
            lines += self._fifo.read_lines()
            time.sleep(0.02)
        messages = map(decode, lines + self._fifo.read_lines())
        readings = [message for message in messages if isinstance(message, Reading)]
        return _add_up(readings, self.log.read_text())

    def _end(self):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


def _add_up(readings, output):
    """By the search's rules: meters go before the probe, and ranks update together."""
    heard = [reading for reading in readings if reading.by_meter] or readings
    last = {reading.source: reading for reading in heard}.values()
    return Totals(
        steps=sum(reading.steps for reading in last),
        updates=sum(reading.updates for reading in last if not reading.ranked)
        + max((reading.updates for reading in last if reading.ranked), default=0),
        samples=sum(reading.samples for reading in last),
        episodes=sum(reading.episodes for reading in last),
        return_sum=sum(reading.return_sum for reading in last),
        evaluation_steps=sum(reading.evaluation_steps for reading in last),
        phase_sec=dict(sum((Counter(reading.phase_sec) for reading in last), Counter())),
        output=output,
        readings=readings,
    )

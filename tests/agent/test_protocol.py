"""The messages from a trainer's processes to the tuner, also between two releases."""

import json
import runpy
import sys
import time
from pathlib import Path

import pytest
from backend_contract import measuring

from autotune.agent import clock
from autotune.agent.counters import Counters
from autotune.agent.protocol import VERSION, AgentFailure, Reading, decode, encode_reading
from autotune.runner.local.backend import LocalBackend

SENDS = """
import json, os, sys
folder = json.loads(os.environ["AUTOTUNE_TRIAL"])["folder"]
with open(os.path.join(folder, "readings"), "w") as readings:
    print(sys.argv[2], file=readings)
"""


def line(**fields):
    return json.dumps({"source": "a", "time": 1.5, "steps": 3, **fields}).encode()


def test_every_field_of_a_reading_arrives():
    counters = Counters(sink=None)
    counters.steps, counters.updates, counters.samples, counters.episodes = 1, 2, 3, 4
    counters.return_sum, counters.acts, counters.lags = -5.5, [6, 7, 8.5], [9, 10.5]
    counters.phase_sec["learn"] = 0.25
    counters.evaluation_steps, counters.evaluating_threads, counters.revisions = 11, {1}, 12
    counters.evaluations.latest = 13, 14, -15.5, 0.5
    assert decode(encode_reading("a", 1.5, counters, (True, True, True, False))) == Reading(
        *("a", 1.5, 1, 2, 3, counters.phase_sec, 4, -5.5),
        *(True, True, True, False, [6, 7, 8.5], [9, 10.5]),
        *(11, True, 12, [0, 4, -5.5, 1], [13, 14, -15.5, 0.5]),
    )


@pytest.mark.parametrize("fields", [{}, {"version": VERSION, "from_a_later_release": [1]}])
def test_a_missing_version_or_an_unknown_field_loses_no_reading(fields):
    assert decode(line(**fields)) == Reading("a", 1.5, steps=3)


@pytest.mark.parametrize("bad", [b'{"source": "a", "ti', b"[]", b"{}", line(version=VERSION + 1)])
def test_a_line_that_cannot_be_used_is_a_failure(bad):
    assert isinstance(decode(bad), AgentFailure)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (line(version=VERSION + 1), "the trainer's autotune is newer"),
        (AgentFailure("the probe broke").encode(), "the probe broke"),
    ],
)
def test_a_trial_that_could_not_be_counted_says_why(sent, words):
    Path("train.py").write_text(SENDS)
    command = [sys.executable, "train.py", "{rate}", "{sent}"]
    with measuring(LocalBackend(), command=command, fixed={"sent": sent.decode()}) as run:
        failed = run({})
    assert failed.status == "probe_failed"
    assert words in failed.reason


def test_on_macos_an_old_python_dates_its_readings_by_the_machines_clock(monkeypatch):
    monkeypatch.setattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC, raising=False)
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)  # it starts anew in each process
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 9))
        shared_time = runpy.run_path(clock.__file__)["shared_time"]
    assert time.clock_gettime(time.CLOCK_MONOTONIC) <= shared_time()

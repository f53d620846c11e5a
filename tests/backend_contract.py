"""What every backend must do. A test module takes these, and gives them the fixture ``backend``."""

import contextlib
import json
import sys
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from support import QUICK, TOYS, is_alive, patiently

from autotune.records.measurements import RATE, Status
from autotune.runner.backend import OutOfTime
from autotune.runner.job import make_job
from autotune.runner.tasks import Cutoff, SpeedTask
from autotune.space.load import load_space
from autotune.store.journal import open_journal

OWN_MODULE = """
import os, time
IMPORTED_BY = os.getpid()
def train(config, meter):
    assert IMPORTED_BY == os.getpid()
    while meter.running:
        time.sleep(0.002)
        meter.step()
        meter.update(1)
"""
SCRIPT = """
import pathlib, sys, autotune
pathlib.Path(sys.argv[1], "echo.txt").write_text(pathlib.Path(sys.argv[2]).read_text())
meter = autotune.Meter()
while meter.running:
    meter.step(1)
    meter.update(1)
"""


@contextlib.contextmanager
def measuring(backend, folder=Path("out"), **keys):
    """Gives a function that runs one config on the backend's first node."""
    keys = {"space": {"rate": [1000]}, "baseline": {"rate": 1000}, "measure": QUICK, **keys}
    loaded = load_space(None, keys)
    experiment = loaded.fit(backend.machine(None))
    backend.load_trainer(loaded.code, folder)
    with open_journal(folder, experiment, loaded.code, 0) as journal, contextlib.closing(backend):
        node, numbers = backend.nodes()[0], count()

        def run(config, kind=SpeedTask, **changes):
            config, name = {**experiment.space.baseline, **config}, f"run-{next(numbers)}"
            task = kind(config=config, seed=7, timing=experiment.timing, log_name=name)
            backend.start(make_job(replace(task, node=node, **changes), journal))
            ended_on, end = backend.finish()
            assert ended_on == node
            return end

        run.timing = experiment.timing
        yield run


class BackendContract:
    def test_jobs_end_as_records_or_at_their_deadline_and_leave_nothing(self, backend, tmp_path):
        with measuring(
            backend, trainer=f"{TOYS}:behave", fixed={"notes": str(tmp_path)}, isolate=False
        ) as run:
            good = run({"mode": "fine", "rate": 3000}, repeat=2)
            assert (good.status, good.slot, good.seed) == ("ok", (0, 2), 7)
            assert good.rate == pytest.approx(3000, rel=0.02)

            bad = run({"mode": "raises"})
            assert bad.status is Status.CRASHED
            assert "bad shape" in bad.reason
            assert "bad shape" in Path("out", bad.log).read_text()

            def behind(factor):
                cutoffs = (Cutoff("not this", {RATE: 500}), Cutoff("behind", {RATE: 2000}))
                long = replace(run.timing, duration_sec=2 * factor)
                end = run({"mode": "fine"}, timing=long, cutoffs=cutoffs)
                return end if end.status is Status.STOPPED_EARLY else None

            slow = patiently(behind)
            assert (slow.reason, slow.rate) == ("behind", pytest.approx(1000, rel=0.02))

            def abandoned(factor):
                late = run({"mode": "breeds_and_hangs"}, deadline=time.monotonic() + 2 * factor)
                assert isinstance(late, OutOfTime)
                return (tmp_path / "litter").exists()

            patiently(abandoned)
            litter = json.loads((tmp_path / "litter").read_text())
            assert not any(map(is_alive, litter["pids"]))

    def test_a_command_gets_its_patched_config_and_its_own_folder(self, backend):
        Path("train.py").write_text(SCRIPT)
        Path("config.json").write_text('{"rate": 1, "logs": ""}')
        command = [sys.executable, "train.py", "{trial_dir}", "{config_file}"]
        patch = {"path": "config.json", "set": {"rate": "{rate}"}}
        with measuring(backend, command=command, config_file=patch) as run:
            end = run({"rate": 5})
        assert end.status is Status.OK
        assert [json.loads(echo.read_text())["rate"] for echo in Path("out").rglob("echo.txt")] == [
            5
        ]

    def test_a_module_of_the_users_is_imported_anew_in_a_forked_trial(self, backend):
        Path("own_trainer.py").write_text(OWN_MODULE)
        with measuring(backend, trainer="own_trainer:train") as run:
            _, second = run({}), run({}, repeat=1)
        assert (second.status, second.warm_start) == (Status.OK, True)

"""What every runner must do. A test module takes these, and gives them the fixture ``site``."""

import contextlib
import json
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from support import QUICK, TOYS, is_alive

from autotune.records import RATE, Cutoff, Stage, Status
from autotune.space.load import load_space
from autotune.store import open_journal
from autotune.study.jobs import make_job
from autotune.trial.nodes import OutOfTime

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
def measuring(site, **keys):
    """Gives a function that runs one config on the runner's first node."""
    keys = {"space": {"rate": [1000]}, "baseline": {"rate": 1000}, "measure": QUICK, **keys}
    loaded, folder = site.load(partial(load_space, None, keys), None), Path("out")
    with (
        open_journal(folder, loaded.space, loaded.trainer, 0) as journal,
        contextlib.closing(site.runner(loaded.trainer, folder)) as runner,
    ):

        def run(config, **changes):
            job = make_job(journal, {"rate": 1000, **config}, Stage.EXPLORE, 0, 7, "run", True)
            job = replace(job, node=runner.nodes()[0], expects_updates=True, **changes)
            runner.start(job)
            ended, end = runner.finish()
            assert ended == job
            return job, end

        yield run


class RunnerContract:
    def test_jobs_end_as_records_or_at_their_deadline_and_leave_nothing(self, site, tmp_path):
        with measuring(site, trainer=f"{TOYS}:behave", fixed={"notes": str(tmp_path)}) as run:
            job, good = run({"mode": "fine", "rate": 3000}, repeat=2)
            assert (good.status, good.slot, good.node, good.seed) == ("ok", (0, 2), job.node, 7)
            assert good.metrics[RATE] == pytest.approx(3000, rel=0.1)

            _, bad = run({"mode": "raises"})
            assert bad.status is Status.CRASHED
            assert "bad shape" in bad.reason
            assert "bad shape" in Path("out", bad.log).read_text()

            long = replace(job.timing, duration_sec=2)
            cutoffs = (Cutoff("not this", {RATE: 500}), Cutoff("behind", {RATE: 2000}))
            _, slow = run({"mode": "fine"}, timing=long, cutoffs=cutoffs)
            assert (slow.status, slow.reason) == (Status.STOPPED_EARLY, "behind")
            assert slow.metrics[RATE] == pytest.approx(1000, rel=0.1)
            _, fast = run({"mode": "fine", "rate": 3000}, timing=long, cutoffs=cutoffs)
            assert (fast.status, fast.measured_sec >= 2) == (Status.OK, True)

            _, late = run({"mode": "breeds_and_hangs"}, deadline=time.monotonic() + 3)
            assert isinstance(late, OutOfTime)
            litter = json.loads((tmp_path / "litter").read_text())
            assert not any(map(is_alive, litter["pids"]))

    def test_a_command_gets_its_patched_config_and_its_own_folder(self, site):
        Path("train.py").write_text(SCRIPT)
        Path("config.json").write_text('{"rate": 1, "logs": ""}')
        command = [sys.executable, "train.py", "{trial_dir}", "{config_file}"]
        patch = {"path": "config.json", "set": {"rate": "{rate}"}}
        with measuring(site, command=command, config_file=patch) as run:
            job, end = run({"rate": 5})
        assert end.status is Status.OK
        assert json.loads(Path(job.invocation.folder, "echo.txt").read_text())["rate"] == 5

    def test_a_module_of_the_users_is_imported_anew_in_a_forked_trial(self, site):
        Path("own_trainer.py").write_text(OWN_MODULE)
        with measuring(site, trainer="own_trainer:train") as run:
            _, second = run({}), run({}, repeat=1)[1]
        assert (second.status, second.warm_start) == (Status.OK, True)

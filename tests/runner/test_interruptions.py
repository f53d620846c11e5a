"""A search that is signalled, killed or run twice."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import cli, is_alive, rows, start_cli, summary, wait_for, write_space

from autotune.records.measurements import Status
from autotune.runner.local.reaper import end_processes
from autotune.store.run import read_run

FOLDER = Path("results/space")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="orphans need a subreaper")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, or the reaper would not use it
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)


@pytest.fixture
def on_hang_up():
    """What the search inherits for SIGHUP, even if the suite itself runs under nohup."""
    return signal.SIG_DFL


@pytest.fixture
def stuck_search(tmp_path, scratch, on_hang_up):
    """A search whose baseline is done, and whose first trial has bred and hangs."""
    keys = {"space": {"mode": ["breeds_and_hangs"]}, "baseline": {"mode": "fine"}}
    space = write_space(tmp_path, "behave", fixed={"notes": str(tmp_path)}, isolate=False, **keys)
    inherit = partial(signal.signal, signal.SIGHUP, on_hang_up)
    with start_cli("search", space, start_new_session=True, preexec_fn=inherit) as process:
        try:
            wait_for(Path("litter").exists)
            yield process
        finally:
            process.kill()


def assert_all_goes(pids, scratch):
    litter = json.loads(Path("litter").read_text())
    # The 3 s that the docs promise are timed in benchmarks/. The toys would live for 60.
    wait_for(lambda: not any(map(is_alive, pids + litter["pids"])), seconds=20)
    assert not any(map(os.path.exists, litter["files"]))
    assert not list(scratch.iterdir())


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_to_the_tuner_leaves_no_process_and_no_file(stuck_search, scratch, number):
    pids = descendants(stuck_search)
    os.killpg(stuck_search.pid, number)
    stdout, stderr = stuck_search.communicate()
    assert_all_goes(pids, scratch)
    if number != signal.SIGKILL:
        assert stuck_search.returncode == 130
        assert "to resume" in stderr
        assert "report.html" in stdout
        assert [row["params_mode"] for row in rows(FOLDER / "trials.csv")] == ["fine"]


@pytest.mark.parametrize("on_hang_up", [signal.SIG_IGN])
def test_under_nohup_a_search_and_its_trial_outlive_the_terminal(stuck_search):
    *_, trainer = json.loads(Path("litter").read_text())["pids"]
    os.killpg(stuck_search.pid, signal.SIGHUP)
    time.sleep(3)
    assert stuck_search.poll() is None
    assert is_alive(trainer)


def test_impatient_ctrl_c_leaves_nothing_either(stuck_search, scratch):
    pids = descendants(stuck_search)
    for _ in range(5):
        stuck_search.send_signal(signal.SIGINT)
        time.sleep(0.05)
    assert "Traceback" not in stuck_search.communicate()[1]
    assert_all_goes(pids, scratch)


@pytest.mark.slow
def test_mid_search_a_report_works_and_a_second_search_is_refused(stuck_search):
    second = cli("search", "space.yaml")
    assert second.returncode == 2
    assert "Another search is running" in second.stderr
    assert cli("report", FOLDER).returncode == 0
    assert summary(FOLDER)["picks"]["fastest"]["speedup"] is None
    assert stuck_search.poll() is None


def test_ctrl_z_pauses_the_trial_which_then_starts_again(stuck_search):
    *_, first = json.loads(Path("litter").read_text())["pids"]
    Path("litter").unlink()
    # The kernel drops a SIGTSTP to a process group with no shell above it.
    stuck_search.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(first).status() == psutil.STATUS_STOPPED)
    stuck_search.send_signal(signal.SIGCONT)
    wait_for(Path("litter").exists)
    assert not is_alive(first)
    assert all(measurement.ok for measurement in read_run(FOLDER).measurements)


def test_a_folder_that_is_emptied_during_a_search_is_an_error(stuck_search):
    shutil.rmtree(FOLDER)
    FOLDER.mkdir()
    *_, trainer = json.loads(Path("litter").read_text())["pids"]
    os.kill(trainer, signal.SIGKILL)
    _, stderr = stuck_search.communicate()
    assert (stuck_search.returncode, "was removed from results/space" in stderr) == (1, True)
    assert not list(FOLDER.glob("*.json*"))


@pytest.mark.slow
def test_a_time_budget_ends_a_hung_trial(tmp_path):
    keys = {"space": {"mode": ["hangs_at_start"]}, "baseline": {"mode": "fine"}}
    done = cli("search", write_space(tmp_path, "behave", **keys), "--time", "12s")
    assert done.returncode == 0
    assert "the budget ran out" in rows(FOLDER / "trials.csv")[1]["reason"]


@pytest.mark.slow
def test_a_search_whose_files_cannot_grow_stops_cleanly_and_resumes(tmp_path, scratch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    space = write_space(tmp_path, space={"rate": [1000, 2000, 4000]}, baseline={"rate": 1000})
    full = cli("search", space, preexec_fn=small_disk, environ={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert "Free some space" in full.stderr
    kept = read_run(FOLDER).measurements
    assert len(kept) > 3
    assert cli("search", space).returncode == 0
    assert read_run(FOLDER).measurements[: len(kept)] == kept
    assert summary(FOLDER)["picks"]["fastest"]["config"] == {"rate": 4000}


@pytest.mark.slow
def test_a_search_killed_at_20_random_moments_ends_complete_and_consistent(tmp_path, scratch):
    rates = [1000 + 100 * n for n in range(39)] + [20_000]
    journal = tmp_path / "launched"
    keys = {"space": {"rate": rates}, "baseline": {"rate": 1000}, "budget": {"trials": 40}}
    space = write_space(tmp_path, fixed={"journal": str(journal)}, isolate=False, **keys)
    rng, kept = random.Random(20), ()
    for kill in range(20):
        with start_cli("search", space) as process:
            if kill % 4:  # mostly once it is under way, and otherwise anywhere in its start-up
                process.stderr.readline()
            time.sleep(rng.uniform(0, 1.0))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        if (FOLDER / "run.json").exists():
            now = read_run(FOLDER).measurements
            assert now[: len(kept)] == kept
            kept = now
    assert kept
    assert cli("search", space).returncode == 0

    measurements = read_run(FOLDER).measurements
    assert measurements[: len(kept)] == kept
    by_slot = defaultdict(list)
    for m in measurements:
        by_slot[m.config["rate"], m.slot].append(m)
    # The race and the baseline's turns have slots of their own. No good run is made twice.
    redone = [m for own in by_slot.values() for m in own[:-1]]
    assert [m for m in redone if m.status is Status.OK and not m.disturbance] == []
    assert len(measurements) < 3 * len(rates)
    assert len(journal.read_text().splitlines()) <= len(measurements) + 20
    trials = rows(FOLDER / "trials.csv")
    assert sorted(int(row["params_rate"]) for row in trials) == rates
    assert {row["status"] for row in trials} == {"ok"}
    assert summary(FOLDER)["picks"]["fastest"]["speedup"] == pytest.approx(20, rel=0.1)
    assert not list(scratch.iterdir())
    assert not list(FOLDER.glob(".*.draft"))


def test_ctrl_c_while_processes_are_ended_is_raised_once_they_have_gone():
    interrupts = [KeyboardInterrupt(), KeyboardInterrupt()]
    with subprocess.Popen(["sleep", "30"]) as child:

        def find():
            if interrupts:
                raise interrupts.pop()
            return [psutil.Process(child.pid)] if child.poll() is None else []

        with pytest.raises(KeyboardInterrupt):
            end_processes(find)
        assert child.poll() == -signal.SIGKILL

"""The meter in a real run, outside any search."""

import gc
import multiprocessing
import pickle
import tempfile
import threading
import time

import numpy as np
import pytest

from autotune import Meter


def test_a_real_run_ends_after_exactly_its_steps():
    meter, steps = Meter(steps=1000, seed=3), 0
    while meter.running:
        meter.step(np.int64(10))
        steps += 10
    assert (steps, meter.seed, meter.speed_trial) == (1000, 3, False)


def test_without_a_limit_it_runs_on():
    meter = pickle.loads(pickle.dumps(Meter()))
    meter.step(10**12)
    assert meter.running


def test_no_step_is_lost_between_threads():
    meter = Meter(steps=80_001)
    threads = [
        threading.Thread(target=lambda: [meter.step() for _ in range(20_000)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert meter.running
    meter.step()
    assert not meter.running


def take_steps(meter, count):
    for _ in range(count):
        meter.step()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_steps_add_up_over_processes_and_no_file_is_left(start, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    meter = Meter(steps=701)
    meter.step(100)
    for _ in range(2):
        child = multiprocessing.get_context(start).Process(target=take_steps, args=(meter, 300))
        child.start()
        child.join()
    time.sleep(0.06)
    assert meter.running
    meter.step()
    assert not meter.running
    del meter, child
    gc.collect()
    assert not list(tmp_path.glob("autotune*"))


def test_wrong_calls_say_what_is_expected():
    with pytest.raises(ValueError, match="env, inference, replay, learn"):
        Meter().phase("training")
    with pytest.raises(ValueError, match=r"meter\.step takes a count"):
        Meter().step(-1)
    with pytest.raises(ValueError, match="policy_lag of 0 or more, not nan"):
        Meter().update(1, policy_lag=float("nan"))

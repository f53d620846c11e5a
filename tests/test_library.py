"""``autotune.search`` from the places where people call it."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
import toys
from support import QUICK, TESTS, write_space

import autotune

CLOSURE = f"""
import json, multiprocessing, autotune, toys

def double(rate):
    return 2 * rate

def make(scale):
    def train(config, meter):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rate = pool.apply(double, [scale * config["x"]])
        toys.loop(meter, rate)
    return train

result = autotune.search(make(500), space={{"x": [1, 4]}}, baseline={{"x": 1}}, measure={QUICK})
print(json.dumps([result.best, result.speedup]))
"""


@pytest.fixture(autouse=True)
def toys_are_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))


def run_script(source):
    Path("script.py").write_text(source)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_script_with_a_closure_and_no_main_guard_searches_once():
    best, speedup = run_script(CLOSURE)
    assert (best, speedup) == ({"x": 4}, pytest.approx(4, rel=0.1))
    stored = Path("results/train/measurements.jsonl").read_bytes()
    assert run_script(CLOSURE.replace("measure=", "budget={'trials': 9}, measure=")) == [
        best,
        speedup,
    ]
    assert Path("results/train/measurements.jsonl").read_bytes() == stored


@pytest.mark.slow
def test_a_notebook_can_search(tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in CLOSURE.split("\n\n")]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.NotebookClient(notebook, kernel_name="python3", timeout=200).execute()
    printed = [o["text"] for o in notebook.cells[-1].outputs if o.get("name") == "stdout"]
    assert json.loads("".join(printed))[0] == {"x": 4}


@pytest.mark.slow
def test_a_process_that_has_used_torch_can_search_a_torch_trainer():
    source = f"""
import json, torch, autotune
torch.set_num_threads(2)
weights = torch.randn(600, 600) @ torch.randn(600, 600)

def train(config, meter):
    assert torch.get_num_threads() == config["num_threads"]
    while meter.running:
        weights @ weights
        meter.step(1)
        meter.update(1)

result = autotune.search(
    train, space={{"num_threads": [2]}}, baseline={{"num_threads": 1}}, measure={QUICK},
    limits={{"ram_gib": {{"max": 0.001}}}},  # nothing is feasible, so nothing is confirmed
)
print(json.dumps(list(result.trials.status)))
"""
    assert run_script(source) == ["ok", "ok"]
    last = json.loads(Path("results/train/measurements.jsonl").read_text().splitlines()[-1])
    assert last["warm_start"] == (sys.platform == "linux")


def test_the_result_matches_the_files_and_loads_again(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    space = write_space(tmp_path, "behave", space={"mode": ["fine"]}, baseline={"mode": "fine"})
    keys = {
        "space": {"mode": ("fine", "raises"), "rate": np.array([4000])},
        "baseline": {"mode": "fine", "rate": 1000},
        "fixed": {"num_threads": 1, "path": Path("data")},
        "derived": {"half": "rate // 2"},
    }
    with ThreadPoolExecutor() as pool:  # signals belong to the main thread, which may be busy
        result = pool.submit(autotune.search, space, out="~/mine", seed=3, **keys).result()
    assert capfd.readouterr().out == ""
    assert result.best == {
        "num_threads": 1,
        "path": "data",
        "mode": "fine",
        "rate": 4000,
        "half": 2000,
    }
    assert result.environ["OMP_NUM_THREADS"] == "1"
    for name in ("trials", "pareto"):
        on_disk = pd.read_csv(f"mine/{name}.csv").drop(columns="reason")
        pd.testing.assert_frame_equal(getattr(result, name).drop(columns="reason"), on_disk)
    assert result.trials.gpu_util_pct.isna().all()
    study = result.study
    assert [trial.params["rate"] for trial in study.trials] == [1000, 4000, 4000]
    assert {trial.number for trial in study.best_trials} == set(result.pareto.trial)
    loaded = autotune.load("mine")
    assert (loaded.best, loaded.speedup) == (result.best, result.speedup)


def test_a_search_inside_a_trial_raises_instead_of_recursing():
    def train(config, meter):
        autotune.search(toys.paced, space={"rate": [1]}, baseline={"rate": 1}, out="inner")

    with pytest.raises(autotune.TrainerError, match="called inside a trial"):
        autotune.search(train, space={"x": [1]}, baseline={"x": 1})
    assert not os.path.exists("inner")


@pytest.mark.parametrize(
    ("train", "keys", "words"),
    [
        (toys.paced, {"budgte": {}}, "Did you mean budget?"),
        (toys.paced, {"fixed": {"env": object()}}, "through a closure"),
        (toys.paced, {"fixed": {"rates": {0: 1.0}}}, "list of pairs"),
        (toys.paced, {"out": ""}, "path is empty"),
        (lambda config: None, {}, r"a function of \(config, meter\)"),
        (lambda config, meter, lock=threading.Lock(): None, {}, "cannot be sent"),  # noqa: B008
        (42, {}, "trainer must be"),
    ],
)
def test_wrong_arguments_raise_a_space_error(train, keys, words):
    with pytest.raises(autotune.SpaceError, match=words):
        autotune.search(train, space={"x": [1]}, baseline={"x": 1}, **keys)
    assert os.listdir() == []


def test_the_public_names_are_these():
    errors = {"AutotuneError", "SpaceError", "TrainerError", "ResumeError"}
    calls = {"search", "verify", "load", "speed_up"}
    assert set(autotune.__all__) == {*calls, "Meter", "Result", *errors}
    assert all(issubclass(getattr(autotune, name), autotune.AutotuneError) for name in errors)

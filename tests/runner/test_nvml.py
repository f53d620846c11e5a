"""GPU telemetry through the real pynvml binding, against the stand-in library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, rows, summary, write_space

from autotune.store.run import read_run

FOLDER = Path("results/space")
MEASURE = {"warmup": 0.15, "duration": 0.4}
# Nothing is feasible under this limit, which spares a test the rounds of confirmation.
EXPLORE_ONLY = {"limits": {"ram_gib": {"max": 1e-6}}}


def search(tmp_path, environ=None, measure=MEASURE, **keys):
    done = cli("search", write_space(tmp_path, "on_gpu", measure=measure, **keys), environ=environ)
    assert "Traceback" not in done.stderr
    return done, rows(FOLDER / "trials.csv")


def test_cuda_visible_devices_is_read_as_cuda_reads_it(nvml):
    cases = {
        "2,0": "20",
        "": "",
        "-1": "",
        "0,9,1": "0",
        "1,junk,0": "1",
        "GPU-11, GPU-2222aaaa": "12",
        "GPU-": "",
        "0,0": "",
        "MIG-7777aaaa": "7",
    }
    program = f"""
import json, os
from autotune.runner.sensors.nvml import find_gpus
def gpus(): return "".join(gpu.uuid[4] for gpu in find_gpus().allowed)
found = {{"unset": gpus()}}
for os.environ["CUDA_VISIBLE_DEVICES"] in {list(cases)}:
    found[os.environ["CUDA_VISIBLE_DEVICES"]] = gpus()
print(json.dumps(found))
"""
    found = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert found == {"unset": "012", **cases}


@pytest.mark.slow
def test_each_trial_is_measured_on_exactly_the_gpus_that_it_was_given(nvml, tmp_path):
    (nvml / "0.idle").write_text("99 8000")  # someone else's GPU
    (nvml / "2.idle").write_text("0 500")
    environ = {"CUDA_VISIBLE_DEVICES": "2,1"}
    done, trials = search(tmp_path, environ, space={"num_gpus": [0, 1, 2, 3]})
    assert "num_gpus 3 left out" in done.stderr
    none, one, two = sorted(trials, key=lambda row: row["params_num_gpus"])
    columns = ("gpu_util_pct", "gpu_util_peak_pct", "gpu_memory_gib")
    assert [none[name] for name in (*columns, "gpu_joules_per_kstep")] == [""] * 4
    assert [float(one[name]) for name in columns] == pytest.approx([60, 60, 1])
    assert [float(two[name]) for name in columns] == pytest.approx([50, 60, 2])
    assert float(two["gpu_joules_per_kstep"]) == pytest.approx(2 * 100 / 3, rel=0.1)

    picks = summary(FOLDER)["picks"]
    assert picks["fastest"]["environ"] == {"CUDA_VISIBLE_DEVICES": "GPU-2222aaaa,GPU-1111aaaa"}
    assert picks["busiest_gpu"]["config"] == {"num_gpus": 1}
    both = next(m for m in read_run(FOLDER).measurements if m.config["num_gpus"] == 2)
    assert {gpu.uuid[4]: round(gpu.util_pct) for gpu in both.gpus} == {"2": 60, "1": 40}
    assert "Stand-in, 16.0 GiB" in (FOLDER / "report.html").read_text()


@pytest.mark.parametrize("missing", [None, "no-pids"])
@pytest.mark.slow
def test_without_num_gpus_the_gpus_that_the_trial_used_count(nvml, tmp_path, missing):
    if missing:
        (nvml / missing).touch()
    keys = {"space": {"util": [20]}, "baseline": {"util": 20}, "fixed": {"gpu": 1, "spike": True}}
    _, (trial,) = search(tmp_path, measure={"warmup": 0, "duration": 1.5}, **keys, **EXPLORE_ONLY)
    assert float(trial["gpu_util_peak_pct"]) == 95
    assert 20 < float(trial["gpu_util_pct"]) < 60
    assert [gpu.uuid for gpu in read_run(FOLDER).measurements[0].gpus] == ["GPU-1111aaaa"]


@pytest.mark.parametrize(
    ("failing", "measured"),
    [
        (["no-util", "no-energy"], {"gpu_memory_gib"}),
        (["no-memory", "no-pids"], {"gpu_util_pct", "gpu_util_peak_pct", "gpu_joules_per_kstep"}),
        (["no-init"], set()),
    ],
)
@pytest.mark.slow
def test_what_the_driver_cannot_give_is_empty_and_the_search_goes_on(
    nvml, tmp_path, failing, measured
):
    for name in failing:
        (nvml / name).touch()
    _, trials = search(tmp_path, space={"num_gpus": [0, 1]}, **EXPLORE_ONLY)
    assert {trial["status"] for trial in trials} == {"ok"}
    assert {
        name for name, cell in trials[0].items() if name.startswith("gpu_") and cell
    } == measured


@pytest.mark.slow
def test_the_next_trial_waits_until_the_last_ones_memory_is_free(nvml, tmp_path):
    keys = {"space": {"util": [30, 40]}, "baseline": {"util": 30}}
    _, trials = search(tmp_path, fixed={"num_gpus": 1, "linger_ms": 1500}, **keys, **EXPLORE_ONLY)
    # Started sooner, the second would take the first's memory for the GPU's idle level.
    assert [float(trial["gpu_memory_gib"]) for trial in trials] == [1, 1]


@pytest.mark.slow
def test_load_on_a_gpu_before_the_search_is_reported(nvml, tmp_path):
    (nvml / "0.idle").write_text("30 900")
    done, _ = search(tmp_path, space={"num_gpus": [1]}, **EXPLORE_ONLY)
    assert "GPU 0 was 30% busy beforehand" in done.stdout
    assert "busy_machine" in [finding["code"] for finding in summary(FOLDER)["findings"]]


def test_a_process_that_joins_a_gpu_during_a_trial_has_it_repeated(nvml, tmp_path):
    search(tmp_path, space={"num_gpus": [1]}, fixed={"intruder": os.getpid()}, **EXPLORE_ONLY)
    first, _ = read_run(FOLDER).measurements
    assert "another process started on a GPU" in first.disturbance


def test_a_gpu_that_gives_no_reading_is_not_called_unused(nvml, tmp_path):
    for name in ("no-util", "no-memory", "no-pids"):
        (nvml / name).touch()
    keys = {"space": {"util": [20]}, "baseline": {"util": 20}, "fixed": {"gpu": 0}}
    done = cli("diagnose", write_space(tmp_path, "on_gpu", **keys), "--time", "1s")
    assert "utilisation is unknown" in " ".join(done.stdout.split())
    assert "never touched" not in done.stdout

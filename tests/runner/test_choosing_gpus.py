"""Which GPUs a trial is given, and how they are named, against the stand-in library."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS, cli, rows, summary

from autotune.store.run import read_run

pytestmark = pytest.mark.slow

FOLDER = Path("results/space")
TRAINER = """
import os
import sys
sys.path.append({tests!r})
import toys

def train(config, meter):
    {line}
    with open("seen", "a") as seen:
        print(os.environ["CUDA_VISIBLE_DEVICES"], os.environ.get("CUDA_DEVICE_ORDER"), file=seen)
    if meter.speed_trial:
        toys.loop(meter, 1000)
"""
NEEDS_INDICES = '[int(own) for own in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if own]'
GIVEN = {"CUDA_VISIBLE_DEVICES": "2,1"}
EXPLORE_ONLY = {"limits": {"ram_gib": {"max": 1e-6}}}


def search(line, counts, **keys):
    Path("own.py").write_text(TRAINER.format(tests=str(TESTS), line=line))
    keys |= {
        "trainer": "own.py:train",
        "isolate": False,
        "measure": {"warmup": 0.1, "duration": 0.2},
    }
    keys |= {"space": {"num_gpus": counts}, "baseline": {"num_gpus": counts[0]}}
    Path("space.yaml").write_text(json.dumps(keys))
    return cli("search", "space.yaml", environ=GIVEN)


def seen():
    return Path("seen").read_text().splitlines()


def codes():
    return {finding["code"] for finding in summary(FOLDER)["findings"]}


def test_a_trainer_that_cannot_read_uuids_gets_indices_from_then_on(nvml):
    done = search(NEEDS_INDICES, [1])
    assert done.stderr.count("runs with indices") == 1
    by_index = {"CUDA_VISIBLE_DEVICES": "2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert summary(FOLDER)["baseline"]["environ"] == by_index
    assert [gpu.uuid for gpu in read_run(FOLDER).measurements[0].gpus] == ["GPU-2222aaaa"]

    assert cli("run", FOLDER, environ={"CUDA_VISIBLE_DEVICES": "1"}).returncode == 0
    assert seen()[-1] == "1 PCI_BUS_ID"
    assert "runs with indices" not in search(NEEDS_INDICES, [1, 2], **EXPLORE_ONLY).stderr
    assert "2,1 PCI_BUS_ID" in seen()


def test_indices_are_also_tried_if_the_baseline_has_no_gpu(nvml):
    search(NEEDS_INDICES, [0, 1], **EXPLORE_ONLY)
    assert [trial["status"] for trial in rows(FOLDER / "trials.csv")] == ["ok", "ok"]


def test_gpu_ids_is_obeyed(nvml):
    assert "invalid literal for int()" in search(NEEDS_INDICES, [1], gpu_ids="uuid").stderr
    search("pass", [2], gpu_ids="index", **EXPLORE_ONLY)
    assert set(seen()) == {"2,1 PCI_BUS_ID"}
    assert "must be index, uuid or auto" in search("pass", [1], gpu_ids="name").stderr


@pytest.mark.parametrize(("value", "is_noticed"), [("0", True), ("GPU-1111aaaa", False)])
def test_a_trainer_that_takes_other_gpus_is_noticed(nvml, value, is_noticed):
    search(f'os.environ["CUDA_VISIBLE_DEVICES"] = "{value}"', [2], **EXPLORE_ONLY)
    assert ("gpus_overridden" in codes()) == is_noticed


def described(**environ):
    program = f"""
import os
os.environ.update({environ})
from autotune.runner.sensors.host import describe_machine
print([[gpu.index, gpu.util_before_pct] for gpu in describe_machine().gpus])
"""
    return json.loads(subprocess.check_output([sys.executable, "-c", program]))


def test_mixed_gpus_are_numbered_as_cuda_numbers_them(nvml, stand_in_library, monkeypatch):
    (nvml / "mixed").touch()
    for name in ("libnvidia-ml.so.1", "libcuda.so.1"):
        shutil.copy(stand_in_library / "libnvidia-ml.so.1", nvml / name)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(nvml))
    assert described() == [[2, 0], [1, 0], [0, 0]]
    assert described(CUDA_VISIBLE_DEVICES="0") == [[2, 0]]
    assert described(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [[0, 0]]


def test_the_first_readings_after_nvml_starts_are_not_taken_for_load(nvml):
    (nvml / "wakes").touch()
    (nvml / "1.idle").write_text("30 900")
    assert described() == [[0, 0], [1, 30], [2, 0]]

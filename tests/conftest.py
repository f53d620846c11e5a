import os
import subprocess

import pytest
from hypothesis import settings
from support import QUICK, TESTS, TOYS, need, space_of

from autotune.hardware.nvml import find_cards
from autotune.records import Job, Stage
from autotune.space.trainer import find_trainer
from autotune.trial.runner import LocalRunner

pytest.register_assert_rewrite("runner_contract")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (cards := find_cards()).allowed:
        pytest.skip(f"needs a real GPU: {cards.why_none}")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Each test has a working folder of its own and, unless it is marked gpu, sees no card."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # it would hide buffering faults
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def no_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def measure(tmp_path):
    """Measures one config of a toy in a real process. Calls share a runner, as trials do."""
    runners, calls = {}, []

    def run(toy="behave", timing=None, stage=Stage.EXPLORE, expects_updates=True, **config):
        name = toy if ":" in toy else f"{TOYS}:{toy}"
        if name not in runners:
            runners[name] = LocalRunner(find_trainer(name, tmp_path), (), tmp_path)
        space = space_of(space={"num_threads": [1]}, measure={**QUICK, **(timing or {})})
        calls.append(name)
        job = Job(
            config=config,
            fixed={"notes": str(tmp_path)},
            stage=stage,
            round=int(stage is Stage.CONFIRM),
            seed=7,
            invocation=space.invocation(config, 7, tmp_path, speed_trial=True),
            gpus=None,
            timing=space.timing,
            expects_updates=expects_updates,
            longest_pause_sec=0,
            log=f"logs/{len(calls)}.log",
        )
        return runners[name].measure(job)

    yield run
    for runner in runners.values():
        runner.close()


@pytest.fixture(scope="session")
def stand_in_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source, library = TESTS / "nvml_stand_in.c", folder / "libnvidia-ml.so.1"
    subprocess.run([need("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return folder


@pytest.fixture
def nvml(stand_in_library, tmp_path, monkeypatch):
    """The stand-in's folder, with three cards. Only processes started from now on load it."""
    if os.uname().sysname != "Linux":
        pytest.skip("the stand-in is loaded through LD_LIBRARY_PATH")
    folder = tmp_path / "cards"
    folder.mkdir()
    (folder / "count").write_text("3")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_library))
    monkeypatch.setenv("NVML_STAND_IN", str(folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return folder

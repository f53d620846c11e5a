"""Runs see the project as the user left it and change nothing in it, on each kind of system."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from backend_contract import measuring
from support import cli, summary
from systems import FORBIDDEN, on

from autotune.errors import SpaceError
from autotune.execution.local import run_files
from autotune.execution.local.backend import LocalBackend
from autotune.execution.local.isolation import choice
from autotune.execution.local.isolation.project import home_folders
from autotune.records import TrainerCode, TrainerId
from autotune.store.run import written_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's system calls")

COUNT = """
import time
for step in range(1, 10**6):
    print(f"step={step}", flush=True)
    time.sleep(0.002)
"""
# Checks that the project is as the user left it, and then changes it in every way.
MESSY = """
import ctypes, os, pathlib, shutil, sqlite3, subprocess, sys
here, trial_dir = pathlib.Path(__file__).resolve().parent, pathlib.Path(sys.argv[1])
assert sorted(os.listdir("logs")) == ["old"] and os.listdir("logs/old") == ["events"]
for name in ("best.pt", "linked/latest.pt", "notes.txt", "gone.txt", "alias.txt", "by_c.txt"):
    assert open(name).read() == "mine", name
assert os.path.getsize("large.bin") == 10**6 and open("large.bin").read(4) == "xxxx"
assert open("../beside.txt").read() == "mine" and not os.path.exists("runs")

open("best.pt", "w").write("trial")
open(PROJECT + "/notes.txt", "a").write("trial")
open("linked/latest.pt", "w").write("trial")
open("alias.txt", "w").write("trial")
with open("large.bin", "r+") as file:
    file.write("trial")
os.remove("gone.txt")
os.rename("logs/old", "logs/older")
os.makedirs(here / "runs/1")
(here / "runs/1/log").write_text("trial")
with sqlite3.connect("runs/table.db") as database:
    database.execute("create table runs (x)")
subprocess.run("echo trial > by_c.txt; chmod 600 train.py; touch model.bin", shell=True, check=True)
assert open("best.pt").read() == "trial" and open("notes.txt").read() == "minetrial"
(trial_dir / "own.txt").write_text("trial")
"""


@pytest.fixture(params=FORBIDDEN)
def system(request):
    if request.param == "root" and os.geteuid():
        pytest.skip("needs root")
    return request.param


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = tmp_path / "my project"
    (project / "logs/old").mkdir(parents=True)
    (tmp_path / "scratch disk").mkdir()
    monkeypatch.chdir(project)
    Path("linked").symlink_to(tmp_path / "scratch disk")
    Path("alias.txt").symlink_to(project / "target.txt")
    names = "best.pt linked/latest.pt notes.txt gone.txt target.txt by_c.txt logs/old/events"
    for name in [*names.split(), "../beside.txt"]:
        Path(name).write_text("mine")
    for name in ("large.bin", "model.bin"):
        Path(name).write_text("x" * 10**6)
    return project


def contents(folder):
    paths = [path for path in folder.rglob("*") if "out" not in path.relative_to(folder).parts]
    files = {path: path.stat() for path in paths if path.is_file()}
    states = {path: (path.read_bytes(), s.st_mode, s.st_mtime_ns) for path, s in files.items()}
    return sorted(paths), states


def runs(count=1, **keys):
    """The notices, and then each measurement."""
    backend, notices = LocalBackend(), []
    backend.notify = notices.append
    with measuring(backend, Path("out").absolute(), **keys) as run:
        return notices, *(run({}) for _ in range(count))


def script(source, *words, **keys):
    Path("train.py").write_text(f"PROJECT = {os.getcwd()!r}\n{source}{COUNT}")
    command = [sys.executable, "train.py", *words, "{rate}"]
    return {"command": command, "progress": {"steps": r"step=(\d+)"}, **keys}


def test_each_run_sees_the_users_project_and_changes_nothing(project, system):
    keys = script(MESSY, "{trial_dir}")
    before = contents(project.parent)
    with on(system) as call:
        notices, first, second = call(runs, 2, **keys)
    assert (first.reason, second.reason, first.ok, second.ok) == ("", "", True, True)
    assert contents(project.parent) == before
    assert any("private copy" in notice for notice in notices) or not FORBIDDEN[system]
    assert {"best.pt", "notes.txt", "by_c.txt", "large.bin"} <= set(second.files.changed)
    assert {"runs/1/log", "runs/table.db"} <= set(second.files.created)
    assert "best.pt" in first.files.checkpoints
    assert first.files.outside == ()
    assert Path("out", written_folder(second.log), "best.pt").read_text() == "trial"
    assert Path("out/trials", Path(second.log).stem, "own.txt").read_text() == "trial"


@pytest.mark.slow
def test_a_forked_script_is_isolated_as_a_fresh_one_is(project, system):
    loop = """
import gymnasium, time
env = gymnasium.make("CartPole-v1")
while True:
    env.reset(), env.step(0), time.sleep(0.002)
"""
    keys = script(MESSY + loop, "{trial_dir}", progress="auto")
    before = contents(project.parent)
    with on(system) as call:
        _, *measurements = call(runs, 3, **keys)
    assert [(m.reason, m.warm_start) for m in measurements] == [("", False), *[("", True)] * 2]
    assert contents(project.parent) == before
    assert "best.pt" in measurements[-1].files.changed


@pytest.mark.slow
def test_torch_saves_by_any_path_without_harm(project, system):
    source = """
import torch
for name in ("best.pt", PROJECT + "/model.bin", "large.bin"):
    torch.save(torch.ones(3), name)
    assert torch.load(name).sum() == 3
"""
    keys = script(source)
    before = contents(project.parent)
    with on(system) as call:
        _, measurement = call(runs, **keys)
    assert (measurement.reason, measurement.files.checkpoints) == ("", ())
    assert measurement.files.changed == ("best.pt", "large.bin", "model.bin")
    assert contents(project.parent) == before


def test_in_a_container_a_write_that_cannot_be_redirected_fails_and_is_named(project):
    write = f"echo trial > {shlex.quote(str(project))}/best.pt"
    keys = script(f"import subprocess\nsubprocess.run({write!r}, shell=True, check=True)")
    with on("container") as call:
        _, measurement = call(runs, **keys)
    assert "isolation refused a write to best.pt" in measurement.reason
    assert Path("best.pt").read_text() == "mine"


def test_large_data_is_read_where_it_lies_or_else_the_search_is_refused(project, system):
    with open("data.bin", "wb") as file:
        file.truncate(50 * 2**30)
    keys = script("import os\nassert os.stat('data.bin').st_blocks == 0")
    with on(system) as call:
        if system != "no_seccomp":
            assert call(runs, **keys)[1].ok
            return
        with pytest.raises(SpaceError, match=r"No trial has started.*isolate: false"):
            call(runs, **keys)


def test_what_the_users_own_training_writes_meanwhile_is_left_alone(project):
    keys = script("open('best.pt', 'w').write('trial')")
    with measuring(LocalBackend(), **keys) as run:
        run({})
        Path("best.pt").write_text("mine, and newer")
        Path("new.pt").write_text("mine")
        assert run({}).ok
    assert (Path("best.pt").read_text(), Path("new.pt").read_text()) == ("mine, and newer", "mine")


def test_the_smallest_writes_are_kept_within_the_stated_size(project, monkeypatch):
    monkeypatch.setattr(run_files, "MAX_WRITTEN_BYTES", 400_000)
    _, measurement = runs(**script("for n in (9, 60, 70): open(f'{n}', 'w').write('x' * n * 1000)"))
    assert sorted(os.listdir(Path("out", written_folder(measurement.log)))) == ["60", "9"]
    assert (measurement.files.kept_bytes, measurement.files.created) == (69_000, ("60", "70", "9"))


def test_the_repository_around_the_working_folder_is_protected(project, system, monkeypatch):
    for name in (".git", "tune"):
        Path(name).mkdir()
    monkeypatch.chdir("tune")
    keys = script("for name in ('best.pt', '../beside.txt', '../new'): open(f'../{name}', 'w')")
    with on(system) as call:
        _, measurement = call(runs, **keys)
    assert ((project / "best.pt").read_text(), measurement.reason) == ("mine", "")
    assert measurement.files.changed == ("../best.pt",)
    if system == "root":
        assert measurement.files.replaced == (str(project.parent / "beside.txt"),)


@pytest.mark.parametrize(
    ("marks", "root"),
    [
        (["a/.git/HEAD", "a/b/pyproject.toml"], "a"),
        (["a/.gitmodules", "a/b/.git"], "a"),
        (["a/.gitmodules", "a/b/.git/HEAD"], "a/b"),
        (["a/b/setup.py"], "a/b"),
        ([".git/HEAD", "requirements.txt"], "a/b/c"),
    ],
)
def test_the_project_reaches_up_to_its_root_but_never_home(tmp_path, monkeypatch, marks, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in (tmp_path / name for name in (*marks, "a/b/c/s.yaml")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    code = TrainerCode(TrainerId("any"), str(tmp_path / "a/b/c"))
    assert home_folders(code) == [str(tmp_path / root)]


def test_a_repository_too_large_to_copy_leaves_the_working_folder_protected(project, monkeypatch):
    for name in (".git", "tune"):
        Path(name).mkdir()
    monkeypatch.chdir("tune")
    monkeypatch.setattr(choice, "_CHECKED_ENTRIES", 5)
    monkeypatch.setattr(choice, "why_no_overlay", lambda project: "it is forbidden")
    notices, measurement = runs(**script("open('new.pt', 'w')"))
    assert f"not the rest of {project}" in notices[0]
    assert (measurement.files.created, Path("new.pt").exists()) == (("new.pt",), False)


def test_isolation_can_be_turned_off(project):
    _, measurement = runs(**script("open('best.pt', 'w').write('trial')", isolate=False))
    assert (Path("best.pt").read_text(), measurement.files.changed) == ("trial", ("best.pt",))


@pytest.mark.parametrize(("keys", "content"), [({}, "trial"), ({"isolate": True}, "mine")])
def test_a_function_is_isolated_only_on_request(project, keys, content):
    Path("own.py").write_text(
        "import time\ndef train(config, meter):\n    open('best.pt', 'w').write('trial')\n"
        "    while meter.running: meter.step(1), time.sleep(0.002)"
    )
    _, *measurements = runs(2, trainer="own.py:train", **keys)
    assert [(m.ok, m.files.changed) for m in measurements] == [(True, ("best.pt",))] * 2
    assert Path("best.pt").read_text() == content


@pytest.mark.parametrize(
    ("asked", "mode"), [({}, "disabled"), ({"WANDB_MODE": "online"}, "online")]
)
def test_trackers_are_off_unless_the_space_file_asks(project, monkeypatch, asked, mode):
    monkeypatch.setenv("WANDB_MODE", "online")
    source = f"import os\nassert os.environ['WANDB_MODE'] == {mode!r}"
    assert runs(**script(source, environ=asked))[1].ok


@pytest.mark.slow
def test_a_search_says_once_where_writes_go_and_run_writes_normally(project):
    source = """
import os, sys
open("best.pt").read()
open("best.pt", "w").write("trial")
open("../beside.txt", "w").write("trial")
if "AUTOTUNE_TRIAL" not in os.environ:
    sys.exit()
"""
    keys = {"space": {"rate": [1]}, "baseline": {"rate": 1}}
    keys |= script(source, measure={"warmup": 0.05, "duration": 0.15})
    Path("s.yaml").write_text(json.dumps(keys))
    done = cli("search", "s.yaml")
    assert (done.stderr + done.stdout).count("kept in results/s/written, up to 256 MiB") == 1
    found = {own["code"]: own["message"] for own in summary("results/s")["findings"]}
    assert "reads best.pt" in found["reads_checkpoint"]
    assert f"replaced or changed {project.parent / 'beside.txt'}" in found["writes_outside_project"]
    assert Path("best.pt").read_text() == "mine"
    assert cli("run", "results/s").returncode == 0
    assert Path("best.pt").read_text() == "trial"

"""Runs see the project as the user left it and change nothing in it, on each kind of system."""

import json
import os
import shlex
import socket
import sqlite3
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from backend_contract import measuring
from support import cli, summary
from systems import FORBIDDEN, has_landlock, on

from autotune.errors import SpaceError
from autotune.records.measurements import TrainerCode, TrainerId
from autotune.runner.local import project as project_module
from autotune.runner.local.backend import LocalBackend
from autotune.runner.local.project import home_folders
from autotune.space.reload import reload_space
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
def system(request, monkeypatch):
    if request.param == "no_seccomp" and not has_landlock():
        pytest.skip("needs Landlock")
    if request.param == "python_guard":
        monkeypatch.setenv("AUTOTUNE_PYTHON_GUARD", "1")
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
    forks = system != "no_seccomp"
    assert [(m.reason, m.warm_start) for m in measurements] == [("", False), *[("", forks)] * 2]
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


def test_large_data_is_read_where_it_lies(project, system):
    with open("data.bin", "wb") as file:
        file.truncate(50 * 2**30)
    keys = script("import os\nassert os.stat('data.bin').st_blocks == 0")
    with on(system) as call:
        assert call(runs, **keys)[1].ok


def test_a_machine_that_cannot_stop_other_programs_writes_is_refused(project):
    with on("python_guard") as call, pytest.raises(SpaceError, match="AUTOTUNE_PYTHON_GUARD=1"):
        call(runs, **script("open('best.pt', 'w')"))


@pytest.fixture
def elsewhere(project, monkeypatch):
    """A home folder and a data disk, each with files of the user's."""
    home, disk = project.parent / "home", project.parent / "scratch disk"
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("DISK", str(disk))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    names = "model.pt .cache/mine/model.pt .config/mine.ini .local/site-packages/a/b"
    for path in [*(home / name for name in names.split()), disk / "logs/a/1", disk / "logs/b/2"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    for file in (disk / "runs.db", project / "runs.db"):
        with sqlite3.connect(file) as database:
            database.execute("create table runs (x)")
            database.executemany("insert into runs values (?)", [(n,) for n in range(20_000)])
        database.close()
    return home, disk


# Each write must also be seen by the run that makes it, and not by the next.
WRITES_ELSEWHERE = """
import os, pathlib, shutil, sqlite3
home = pathlib.Path.home()
for name in "model.pt .cache/mine/model.pt .config/mine.ini .local/site-packages/a/b".split():
    assert (home / name).read_text() == "mine"
    (home / name).write_text("trial")
    assert (home / name).read_text() == "trial"
open("../beside.txt", "a").write("trial")
os.chmod("linked/latest.pt", 0o600)
shutil.rmtree(DISK + "/logs")
os.makedirs(DISK + "/logs")
os.mkdir(DISK + "/../new")
open(DISK + "/../new/model.pt", "x").write("trial")
for file in (DISK + "/runs.db", "runs.db", PROJECT + "/runs.db"):
    with sqlite3.connect(file) as database:
        assert database.execute("select count(*) from runs").fetchone()[0] > 19_000
        database.execute("delete from runs where x < 500")
"""


@pytest.mark.slow
def test_files_outside_the_project_are_written_only_in_private(project, elsewhere, system):
    keys = script(f"DISK = {str(elsewhere[1])!r}{WRITES_ELSEWHERE}")
    before = contents(project.parent)
    with on(system) as call:
        _, first, second = call(runs, 2, **keys)
    assert (first.reason, second.reason) == ("", "")
    assert contents(project.parent) == before
    assert str(elsewhere[0] / "model.pt") in second.files.changed
    kept = Path("out", written_folder(second.log), *project.parent.parts[1:], "new/model.pt")
    assert kept.read_text() == "trial"


@pytest.mark.parametrize(
    "line",
    [
        'echo trial > "$HOME/model.pt" && rm -r "$DISK/logs" && mkdir "$DISK/logs"',
        'ln "$DISK/latest.pt" "$DISK/other name" && echo trial > "$DISK/other name"',
        'ln -s "$DISK/latest.pt" link && echo trial >> link && truncate -s 1 large.bin',
        'echo trial > "$DISK/new" && mv "$DISK/new" "$DISK/latest.pt" && touch ../beside.txt',
    ],
)
@pytest.mark.slow
def test_other_programs_change_no_file_either(project, elsewhere, system, line):
    if system == "python_guard":
        pytest.skip("only Python's writes are stopped there")
    keys = script(f"import subprocess\nsubprocess.run({line!r}, shell=True, check=True)")
    before = contents(project.parent)
    with on(system) as call:
        _, measurement = call(runs, **keys)
    assert contents(project.parent) == before
    assert measurement.ok or system == "no_seccomp"
    assert measurement.ok or "isolation may have caused" in measurement.reason


def test_new_entries_of_a_cache_stay_for_later_runs(project, elsewhere):
    line = "mkdir -p ~/.cache/compiler ~/logs && echo run | tee -a ~/.cache/compiler/index ~/logs/a"
    _, *measurements = runs(2, **script(f"import os\nassert os.system({line!r}) == 0"))
    assert all(measurement.ok for measurement in measurements)
    assert (elsewhere[0] / ".cache/compiler/index").read_text().startswith("run\n")
    assert not (elsewhere[0] / "logs").exists()


@pytest.mark.parametrize("system", ["user", "container"])
def test_a_cache_in_the_private_view_keeps_its_new_entries_too(project, elsewhere, system):
    source = """
import os, pathlib
folder = pathlib.Path.home() / ".cache/mine"
open(folder / "model.pt", "r+")
print("had", os.path.exists(folder / "new/kernel"))
os.makedirs(folder / "new", exist_ok=True), (folder / "new/kernel").touch()
"""
    with on(system) as call:
        _, *measurements = call(runs, 3, **script(source))
    logs = [Path("out", measurement.log).read_text() for measurement in measurements]
    assert ["had True" in log for log in logs] == [False, True, True]


@pytest.mark.parametrize("system", ["user", "container"])
def test_a_disk_that_is_reached_through_a_link_is_written_in_private(project, elsewhere, system):
    (project.parent / "link").symlink_to(elsewhere[1])
    keys = script(f"open({str(project.parent / 'link/logs/a/1')!r}, 'w').write('trial')")
    with on(system) as call:
        assert call(runs, **keys)[1].reason == ""
    assert (elsewhere[1] / "logs/a/1").read_text() == "mine"


def beside_a_real_training(keys, file):
    with measuring(LocalBackend(), **keys) as run:
        run({})
        threading.Timer(0.4, file.write_text, ["mine"]).start()
        return run({}, timing=replace(run.timing, duration_sec=1)).reason


@pytest.mark.parametrize("system", ["user", "container"])
def test_a_new_file_of_the_users_own_training_is_not_taken_for_a_trials(project, elsewhere, system):
    file = elsewhere[1] / "best.pt"
    with on(system) as call:
        assert call(beside_a_real_training, script(f"open({str(file)!r}, 'w')"), file) == ""
    assert file.read_text() == "mine"


def test_in_a_container_python_and_other_programs_see_the_same_new_folder(project, elsewhere):
    new = str(elsewhere[1] / "videos")
    source = f"import os\nos.mkdir({new!r})\nassert not os.system({f'touch {new!r}/1'!r})"
    with on("container") as call:
        _, *measurements = call(runs, 3, **script(source))
    assert ([m.reason for m in measurements], os.path.exists(new)) == ([""] * 3, False)


def test_the_import_of_a_trainer_for_verify_changes_no_file(project, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("hasty.py").write_text("open('best.pt', 'w')")
    with pytest.raises(SpaceError, match=r"best\.pt.*import it yourself"):
        reload_space({"trainer": "train", "verify": {}}, project, None, "hasty:train", None)
    Path("notes.txt").write_text("still writable")
    assert Path("best.pt").read_text() == "mine"


def test_a_checkpoint_in_a_cache_is_no_entry_of_it(project, elsewhere):
    source = f"open({str(elsewhere[0] / '.cache/mine/last.pt')!r}, 'x')"
    assert [m.reason for m in runs(2, **script(source))[1:]] == ["", ""]
    assert not (elsewhere[0] / ".cache/mine/last.pt").exists()


def test_secrets_are_not_kept_with_what_a_run_wrote_or_in_its_config(project):
    Path("c.yaml").write_text("rate: 1\npassword: known-hunter2\n")
    Path("own.yaml").write_text("api_key: zq81kd72mxp04vn63wt5\n")
    source = """
import shutil, sys
assert "known-" + "hunter2" in open(sys.argv[1]).read()
shutil.copy(sys.argv[1], "used.yaml"), shutil.copy("own.yaml", "more.yaml")
open("events", "w").write("\\0" + open("own.yaml").read())
"""
    patch = {"path": "c.yaml", "set": {"rate": "{rate}"}}
    _, measurement = runs(**script(source, "{config_file}", config_file=patch))
    stored = {path.name: path.read_text() for path in Path("out").rglob("*") if path.is_file()}
    assert (measurement.reason, {"c.yaml", "used.yaml", "more.yaml"} - stored.keys()) == ("", set())
    assert not [name for name, text in stored.items() if "hunter2" in text or "zq81kd" in text]


def test_a_signal_does_not_make_a_call_fail(project):
    source = """
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None), signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for _ in range(300): os.mkdir("new"), os.rename("new", "newer"), os.rmdir("newer")
"""
    assert runs(**script(source))[1].reason == ""


def test_a_socket_in_the_project_can_be_reached(project, system):
    with socket.socket(socket.AF_UNIX) as simulator:
        simulator.bind("sim")
        simulator.listen()
        keys = script("import socket\nsocket.socket(socket.AF_UNIX).connect('sim')")
        with on(system) as call:
            assert call(runs, **keys)[1].reason == ""


def test_a_script_may_clear_the_folder_that_holds_the_run_folder(project, system):
    Path("c.json").write_text('{"rate": 1, "logs": ""}')
    source = """
import json, shutil, sys
shutil.rmtree("out")
open(json.load(open(sys.argv[1]))["logs"] + "/result", "w").write("trial")
"""
    patch = {"path": "c.json", "set": {"logs": "{trial_dir}"}}
    with on(system) as call:
        _, measurement = call(runs, **script(source, "{config_file}", config_file=patch))
    assert Path("out/trials", Path(measurement.log).stem, "result").read_text() == "trial"


@pytest.mark.slow
def test_a_library_that_writes_as_it_is_imported_does_no_harm(project, system, monkeypatch):
    library = project.parent / "lib/site-packages/noisy.py"
    library.parent.mkdir(parents=True)
    library.write_text(f"import shutil; shutil.rmtree({str(project / 'logs')!r})")
    monkeypatch.setenv("PYTHONPATH", str(library.parent))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    source = "import gymnasium, noisy\nenv = gymnasium.make('CartPole-v1')\n"
    keys = script(f"{source}while True: env.reset(), env.step(0)", progress="auto")
    before = contents(project.parent)
    with on(system) as call:
        _, *measurements = call(runs, 2, **keys)
    assert [(m.reason, m.warm_start) for m in measurements] == [("", False)] * 2
    assert contents(project.parent) == before


def test_what_the_users_own_training_writes_meanwhile_is_left_alone(project):
    keys = script("open('best.pt', 'w').write('trial')")
    with measuring(LocalBackend(), **keys) as run:
        run({})
        Path("best.pt").write_text("mine, and newer")
        Path("new.pt").write_text("mine")
        assert run({}).ok
    assert (Path("best.pt").read_text(), Path("new.pt").read_text()) == ("mine, and newer", "mine")


def test_the_smallest_writes_are_kept_within_the_stated_size(project, monkeypatch):
    monkeypatch.setattr("autotune.runner.local.run_files.MAX_WRITTEN_BYTES", 400_000)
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
    assert measurement.files.changed == ("../best.pt", str(project.parent / "beside.txt"))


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


@pytest.mark.parametrize("system", ["user", "container"])
def test_a_folder_too_large_to_list_is_protected_all_the_same(project, system, monkeypatch):
    for number in range(30):
        Path(f"logs/old/{number}").write_text("mine")
    monkeypatch.setattr(project_module, "_MAX_ENTRIES", 20)
    source = "import os, shutil\nopen('logs/new', 'x')\nshutil.rmtree('logs')\nos.mkdir('logs')"
    keys = script(source)
    before = contents(project.parent)
    with on(system) as call:
        _, *measurements = call(runs, 2, **keys)
    assert [measurement.reason for measurement in measurements] == ["", ""]
    assert contents(project.parent) == before


def test_isolation_can_be_turned_off(project):
    _, measurement = runs(**script("open('best.pt', 'w').write('trial')", isolate=False))
    assert (Path("best.pt").read_text(), measurement.files.changed) == ("trial", ("best.pt",))


@pytest.mark.parametrize(("keys", "content"), [({}, "mine"), ({"isolate": False}, "trial")])
def test_a_function_is_isolated_too(project, keys, content):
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
    assert (done.returncode, summary("results/s")["best_pick"]) == (1, None)
    assert (done.stderr + done.stdout).count("kept in results/s/written, up to 256 MiB") == 1
    found = {own["code"]: own["message"] for own in summary("results/s")["findings"]}
    assert "reads best.pt" in found["reads_checkpoint"]
    assert Path("best.pt").read_text() == Path("../beside.txt").read_text() == "mine"
    assert "reads_checkpoint" in cli("run", "results/s").stderr

    Path("s.yaml").write_text(json.dumps(keys | {"checkpoints": ["*.pt"]}))
    assert cli("search", "s.yaml").returncode == 0
    assert cli("run", "results/s").returncode == 0
    assert Path("best.pt").read_text() == "trial"

"""Stored measurements are used again only for the code and the values that they were made with."""

import importlib
import json
import os
import pickle
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from support import FORMAT_1, QUICK

from autotune.errors import AutotuneError, ConfigError, ResumeError
from autotune.launch.captured import EVERYTHING, captured_digests
from autotune.launch.function import pickle_function
from autotune.launch.loaded_files import shell_scripts
from autotune.runner.job import make_job
from autotune.runner.local.backend import LocalBackend
from autotune.runner.tasks import SpeedTask
from autotune.space.load import load_space
from autotune.store.journal import open_journal
from autotune.store.run import read_run

FILES = {
    "run.sh": f'. ./settings.sh\nexec {sys.executable} -m pkg "$@"',
    "settings.sh": "export SIZE=1",
    "pkg/__main__.py": """
import time
from pkg import model
open("settings.json").read()
for step in range(1, 10**6):
    print(f"step={step}", flush=True)
    time.sleep(0.002)
""",
    "pkg/model.py": "SIZE = 1",
    "settings.json": '{"size": 1}',
    "unused.py": "SIZE = 1",
}
KEYS = {"space": {"x": [1]}, "baseline": {"x": 1}, "measure": QUICK}
COMMAND = {"command": "bash run.sh {x}", "progress": {"steps": r"step=(\d+)"}}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def resume(runs=0, between=lambda: None, **keys):
    loaded, backend, folder = load_space(None, KEYS | keys), LocalBackend(), Path("results/s")
    experiment = loaded.fit(backend.machine(None))
    backend.load_trainer(loaded.code, folder)
    try:
        with open_journal(folder, experiment, loaded.code, 0) as journal:
            for _ in range(runs):
                task = SpeedTask(config={"x": 1}, seed=0, timing=experiment.timing, log_name="run")
                backend.start(make_job(task, journal))
                journal.append(backend.finish()[1])
                between()
            assert all(measurement.ok for measurement in journal.run.measurements)
    finally:
        backend.close()


def test_an_edit_to_any_file_that_a_command_loaded_is_named():
    write(FILES)
    resume(1, **COMMAND)
    for name in ("settings.sh", "pkg/model.py", "settings.json"):
        write({name: FILES[name].replace("1", "2")})
        with pytest.raises(ResumeError, match=f"the file {name}"):
            resume(**COMMAND)
        write(FILES)
    write({"unused.py": "SIZE = 2", "pkg/model.py": "# A note.\nSIZE=1\n"})
    resume(**COMMAND)


def test_an_edit_during_a_search_stops_it_and_is_not_stored():
    write(FILES)
    with pytest.raises(AutotuneError, match=r"pkg/model\.py was edited during the search"):
        resume(2, lambda: write({"pkg/model.py": "SIZE = 2"}), **COMMAND)
    assert len(read_run(Path("results/s")).measurements) == 1


def test_a_file_that_another_program_rewrites_stays_the_same_for_the_runs():
    reads = 'assert open("best.txt").read() + open("settings.json").read() == \'0{"size": 1}\''
    write(FILES | {"best.txt": "0", "pkg/model.py": reads})
    scores = iter("123")
    resume(3, lambda: write({"best.txt": next(scores), "settings.json": "{}"}), **COMMAND)
    # The score is an output of that program. The settings were edited once, as by hand.
    with pytest.raises(ResumeError, match=r"\(the file settings\.json\)"):
        resume(**COMMAND)


def test_an_edit_to_a_module_that_a_function_imports_is_named():
    source = """
import time
def train(config, meter):
    import model
    while meter.running: meter.step(1), time.sleep(0.002)
"""
    write({"own.py": source, "model.py": "SIZE = 1"})
    resume(1, trainer="own.py:train")
    write({"model.py": "SIZE = 2"})
    with pytest.raises(ResumeError, match=r"the file model\.py"):
        resume(trainer="own.py:train")


class Settings:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


@pytest.mark.parametrize(
    "make",
    [
        lambda n: [64, n],
        lambda n: [0] * 500 + [n],
        lambda n: {"a", "b", str(n)},
        lambda n: np.array([1.0, n]),
        lambda n: np.float32(n),
        lambda n: bytes([n]),
        lambda n: range(n),
        Settings,
        lambda n: {"net": [Settings(n)]},
        lambda n: lambda: n,
        lambda n: type("Own", (), {"sizes": [n]}),
    ],
)
def test_each_kind_of_captured_value_is_compared(make):
    def digests(value):
        scope = {"__name__": "notebook", "VALUE": value}
        exec("def train(config, meter): return VALUE", scope)
        return captured_digests(scope["train"]), captured_digests(lambda config, meter: value)

    assert digests(make(1)) == digests(make(1))
    for first, second in zip(digests(make(1)), digests(make(2)), strict=True):
        assert first != second


@pytest.fixture
def started(monkeypatch, tmp_path):
    """Runs a script anew with a value for N, and returns what is sent for its ``train``."""
    monkeypatch.syspath_prepend(os.getcwd())

    def start(source, n):
        write({"script.py": source})
        importlib.invalidate_caches()
        sys.modules.pop("own_settings", None)
        script = ModuleType("__main__")
        vars(script).update(N=n, __file__=os.path.abspath("script.py"))
        monkeypatch.setitem(sys.modules, "__main__", script)
        exec(source, vars(script))
        return pickle_function(script.train, tmp_path)

    yield start
    sys.modules.pop("own_settings", None)


OWN_SETTINGS = """
K, SIZES = 1, {"k": 1}
class Net: k = 1
def configure(k):
    global K
    K = k
def size(): return K * SIZES["k"] * Net.k
"""


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("own.K = N", "own_settings.K"),
        ("own.configure(N)", "own_settings.K"),
        ("own.SIZES.update(k=N)", "own_settings.SIZES"),
        ("own.Net.k = N", "Net.k"),
    ],
)
def test_what_the_caller_set_on_its_own_module_is_sent_and_compared(started, change, name):
    write({"own_settings.py": OWN_SETTINGS})
    source = f"import own_settings as own\n{change}\ndef train(config, meter): return own.size()"
    other, code = started(source, 2), started(source, 9)
    del sys.modules["own_settings"]
    assert pickle.loads(code.pickled)(None, None) == 9
    assert code.captured[name] != other.captured[name]


def test_a_modules_attribute_that_cannot_be_sent_is_named(started):
    write({"own_settings.py": OWN_SETTINGS})
    source = "import own_settings as own\nown.K = (n for n in [N])\ntrain = lambda c, m: own.K"
    with pytest.raises(ConfigError, match=r"would not see own_settings\.K"):
        started(source, 1)


@pytest.mark.parametrize(
    "line",
    [
        ". ./vars.env; python train.py notes.txt",
        'set -a && source "$(dirname "$0")/vars.env"',
        'source "$HERE/vars.env"',
        "export $(grep -v '^#' vars.env | xargs)",
        "K=$(cat vars.env)",
        "bash -e vars.env notes.txt",
    ],
)
def test_a_file_that_a_shell_reads_counts_whatever_its_name(line):
    write({"run": line, "vars.env": "K=1", "notes.txt": "a note"})
    for words in (["bash", "run"], ["bash", "-c", line]):
        assert set(map(os.path.basename, shell_scripts(words, os.getcwd()))) - {"run"} == {
            "vars.env"
        }


def test_a_changed_captured_value_is_named():
    def trainer(sizes):
        return lambda config, meter: sizes

    resume(trainer=trainer(np.ones(2)))
    resume(trainer=trainer(np.ones(2)))
    journal = Path("results/s/measurements.jsonl")
    journal.write_text((FORMAT_1 / "verified/measurements.jsonl").read_text().partition("\n")[0])
    with pytest.raises(ResumeError, match="the value of sizes"):
        resume(trainer=trainer(np.zeros(2)))


def test_a_captured_timestamp_is_refused_with_the_way_out():
    source = "NAME = f'run-{time.time() + %d}'\ntrain = lambda c, m: NAME"
    stored_with(defined(source, 1))
    with pytest.raises(ResumeError, match=r"the value of NAME.*inside the function"):
        resume(trainer=defined(source, 2))


def stored_with(trainer):
    """Makes a folder in which this function has a measurement."""
    resume(trainer=trainer)
    line = (FORMAT_1 / "verified/measurements.jsonl").read_text().partition("\n")[0]
    Path("results/s/measurements.jsonl").write_text(line)


def defined(source, n):
    scope = {"__name__": "notebook"}
    exec(f"import argparse, functools, math, cmath, time, types, numpy as np\n{source % n}", scope)
    return scope["train"]


@pytest.mark.parametrize(
    "source",
    [
        "train = lambda c, m: print((64, %d))",
        "train = lambda c, m: print(b'%d', 1j)",
        "train = lambda c, m: c in {0, %d}",
        "train = lambda c, m: [size * %d for size in c]",
        "def train(c, m):\n def inner(): return %d\n return inner()",
        "def train(c, m, *, net=(%d,)): return net",
        "train = (lambda w: lambda c, m: w)(np.int64(%d))",
        "train = functools.partial(lambda w, c, m: w, np.arange(%d))",
        "class T:\n def __call__(self, c, m): return (1, %d)\ntrain = T()",
        "def train(c, m): return train.size\ntrain.size = %d",
        "A = [int, float, [int, float][%d - 1]]\ntrain = lambda c, m: A",
        "A = [b'xyz'[:(n := %d)], b'xyz'[n:]]\ntrain = lambda c, m: A",
        "A = [math.sin, cmath.sin][%d - 1]\ntrain = lambda c, m: A",
        "A = types.MappingProxyType({'k': %d})\ntrain = lambda c, m: A",
        "A = types.ModuleType('made')\nA.k = %d\ntrain = lambda c, m: A.k",
        "A = argparse.Namespace(k=%d)\ntrain = lambda c, m: dict(**vars(A))",
        "train = functools.partial(lambda a, c, m: print(a), argparse.Namespace(k=%d))",
        "A = 1800000000.0 + %d\ntrain = lambda c, m: A",  # it looks like a timestamp
    ],
)
def test_any_difference_in_a_function_is_refused_and_the_same_one_resumes(source):
    stored_with(defined(source, 1))
    resume(trainer=defined(source, 1))
    with pytest.raises(ResumeError, match="has changed"):
        resume(trainer=defined(source, 2))


@pytest.mark.parametrize(
    "source",
    [
        "A = argparse.Namespace(k=1, trials=%d)\ntrain = lambda c, m: A.k",
        "train = functools.partial(lambda a, c, m: a.k, argparse.Namespace(k=1, trials=%d))",
    ],
)
def test_an_option_that_the_function_cannot_read_may_change(source):
    stored_with(defined(source, 1))
    resume(trainer=defined(source, 2))


@pytest.mark.parametrize(
    ("source", "version"),
    [("train = lambda c, m: time.sleep(%d)", 1), ("A = np.ones(%d)\ntrain = lambda c, m: A", 2)],
)
def test_an_older_folder_that_could_miss_an_edit_of_a_sent_function_is_not_resumed(source, version):
    stored_with(defined(source, 1))
    header = json.loads(Path("results/s/run.json").read_text())
    del header["captured"][EVERYTHING]
    header |= {"format": version, "captured": header["captured"] if version == 2 else None}
    Path("results/s/run.json").write_text(json.dumps(header))
    with pytest.raises(ResumeError, match="did not record all the constants"):
        resume(trainer=defined(source, 1))
    assert read_run(Path("results/s")).measurements


def test_a_run_folder_finds_its_own_project_wherever_either_is_moved(tmp_path, monkeypatch):
    for project in ("mine", "other"):
        write({f"{project}/{name}": text for name, text in FILES.items()})
    write({"other/pkg/model.py": "SIZE = 2"})
    monkeypatch.chdir("mine")
    resume(1, **COMMAND)
    monkeypatch.chdir(tmp_path)
    for copy in ("other/results/s", "mine/keep"):
        shutil.copytree("mine/results/s", copy)
        assert read_run(Path(copy)).workdir == tmp_path / "mine"
    shutil.move("mine", "moved")
    assert read_run(Path("moved/results/s")).workdir == tmp_path / "moved"
    assert read_run(Path("other/results/s")).workdir == tmp_path / "mine"
    header = json.loads(Path("moved/results/s/run.json").read_text())
    assert header["workdir"] == "../.."

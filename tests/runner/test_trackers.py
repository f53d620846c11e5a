"""Trackers stay off in a trial. Stand-ins play them here, and the real ones in integration/."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from backend_contract import measuring
from probed import STARTUP
from support import QUICK, cli

from autotune.runner.local.backend import LocalBackend
from autotune.runner.local.launcher import trackers_off

WANDB = """
import os, types

def init(project=None, mode=None):
    folder = os.path.join(os.environ.get("TMPDIR", "."), "run")
    return types.SimpleNamespace(project=project, mode=mode, dir=folder)

def login():
    raise ConnectionError
"""
MLFLOW = """
def _resolve_tracking_uri(tracking_uri=None):
    return tracking_uri
"""
TRAINER = """
import os, time
import wandb
from mlflow.tracking._tracking_service.utils import _resolve_tracking_uri

def train(config, meter):
    os.environ["WANDB_MODE"] = "online"
    assert (os.environ["WANDB_MODE"], wandb.init(mode="online").mode) == ("disabled",) * 2
    print("store", _resolve_tracking_uri("http://server"))
    while meter.running:
        meter.step(1), time.sleep(0.002)

if __name__ == "__main__":
    import gymnasium, types
    env = gymnasium.make("CartPole-v1")
    train({}, types.SimpleNamespace(running=True, step=lambda _: (env.reset(), env.step(0))))
"""


@pytest.fixture(autouse=True)
def libraries(tmp_path, monkeypatch):
    """A fork server takes what is in a folder of this name for libraries."""
    folder = tmp_path / "site-packages"
    install("wandb/__init__", WANDB)
    install("mlflow/tracking/_tracking_service/utils", MLFLOW)
    for package in ("mlflow", "mlflow/tracking", "mlflow/tracking/_tracking_service"):
        install(f"{package}/__init__", "")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def install(module, source):
    path = Path("site-packages", f"{module}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))


def printed(source, asked=None, before=()):
    """The words that this source prints with a trial's variables. It must print no error."""
    asked = asked or {}
    environ = {**os.environ, **asked, **trackers_off(asked, Path.cwd())}
    environ["PYTHONPATH"] = os.pathsep.join([str(STARTUP), environ["PYTHONPATH"]])
    command = [*before, sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_neither_a_wrapper_nor_the_script_changes_a_switch_but_other_variables_change():
    source = """
        import os
        print(os.environ["WANDB_MODE"])
        os.environ.update(SWANLAB_MODE="online", WANDB_PROJECT="mine")
        os.system("echo $SWANLAB_MODE $WANDB_PROJECT")
    """
    wrapper = ["env", "WANDB_MODE=online", "PYTHONUNBUFFERED=1"]
    assert printed(source, before=wrapper) == ["disabled", "disabled", "mine"]


def test_a_removed_switch_is_back_once_the_tracker_is_imported():
    source = "import os; os.environ.clear(); import wandb; print(os.environ['WANDB_MODE'])"
    assert printed(source) == ["disabled"]


@pytest.mark.parametrize("arguments", ["'p'", "'p', 'online'", "mode='online', project='p'"])
def test_the_mode_is_forced_however_it_is_passed_and_the_run_has_its_folder(arguments):
    source = f"""
        import os, wandb
        run = wandb.init({arguments})
        print(wandb.login(), run.project, run.mode, os.path.isdir(run.dir))
    """
    assert printed(source) == ["True", "p", "disabled", "True"]


def test_the_function_is_wrapped_in_its_own_module_too_and_still_pickles():
    install("wandb/sdk", WANDB)
    install("wandb/__init__", "from .sdk import init")
    source = """
        import pickle, wandb.sdk
        print(wandb.sdk.init().mode, pickle.loads(pickle.dumps(wandb.init)) is wandb.init)
    """
    assert printed(source) == ["disabled", "True"]


@pytest.mark.parametrize(
    "version",
    [
        "def init(project): return project",
        "def init(*args, **kwargs): return ''.join([*args, *kwargs])",
        "init = str",
        "import functools; init = functools.partial(str)",
        "def __getattr__(name): return str if name == 'init' else None",
    ],
)
def test_a_version_that_the_rules_do_not_fit_runs_as_it_is(version):
    install("wandb/__init__", version)
    assert printed("import wandb; print(wandb.init('p'))") == ["p"]


def test_the_space_file_keeps_on_only_the_tracker_that_it_names():
    source = """
        import os, wandb
        os.environ["WANDB_MODE"] = os.environ["SWANLAB_MODE"] = "shared"
        print(os.environ["WANDB_MODE"], wandb.init(mode="online").mode, os.environ["SWANLAB_MODE"])
    """
    assert printed(source, {"WANDB_MODE": "online"}) == ["shared", "online", "disabled"]


def test_a_folder_stands_in_for_mlflows_servers_but_not_for_its_local_stores(tmp_path):
    servers = ["https://host", "databricks", "databricks://profile", "postgresql://host/db"]
    local = ["mlruns", "/data/mlruns", "file:mlruns", "sqlite:///mlflow.db"]
    source = f"""
        from mlflow.tracking._tracking_service.utils import _resolve_tracking_uri
        print(*map(_resolve_tracking_uri, {servers + local}))
    """
    assert printed(source) == [(tmp_path / "mlruns").as_uri()] * len(servers) + local
    assert printed(source, {"MLFLOW_TRACKING_URI": "https://host"}) == servers + local


def test_an_inherited_mlflow_server_is_replaced_together_with_its_experiment(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "7")
    assert "MLFLOW_EXPERIMENT_ID" not in trackers_off({}, tmp_path)  # it is of a local store
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://host")
    added = trackers_off({}, tmp_path)
    assert added["MLFLOW_TRACKING_URI"] == (tmp_path / "mlruns").as_uri()
    assert added["MLFLOW_EXPERIMENT_ID"] == "0"


@pytest.mark.parametrize(
    "keys",
    [{"command": [sys.executable, "train.py", "{rate}"]}, {"trainer": "train.py:train"}],
    ids=["command", "function"],
)
def test_fresh_and_forked_trials_have_trackers_off_and_a_store_each(keys):
    Path("train.py").write_text(TRAINER)
    with measuring(LocalBackend(), **keys) as run:
        trials = [run({}) for _ in range(3)]
    forks = sys.platform == "linux"
    assert [(t.reason, t.warm_start) for t in trials] == [("", False), ("", forks), ("", forks)]
    stores = {Path("out", t.log).read_text().split("store ")[1].split()[0] for t in trials}
    assert len(stores) == 3 and all(store.startswith("file:") for store in stores)


@pytest.mark.slow
def test_a_real_run_leaves_trackers_alone():
    real = "if 'AUTOTUNE_TRIAL' not in os.environ: sys.exit(print(wandb.init(mode='online').mode))"
    Path("train.py").write_text(f"import os, sys, wandb\n{real}\n{TRAINER}")
    keys = {"command": [sys.executable, "train.py", "{rate}"], "measure": QUICK}
    keys |= {"space": {"rate": [1]}, "baseline": {"rate": 1}}
    Path("s.yaml").write_text(json.dumps(keys))
    assert cli("search", "s.yaml").returncode == 0
    assert cli("run", "results/s").stdout.split() == ["online"]

"""What is sent to a cluster's nodes, and which of them count as alike."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import CPU_MACHINE, GPU_MACHINE, write_space

import autotune
from autotune.launch import find_trainer
from autotune.runner.ray import bundle
from autotune.runner.ray.backend import choose_machine, how_unlike
from autotune.space.load import load_space

TRAINER = "def train(config, meter): pass"


def write(*names, text=""):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def shipped(tmp_path, trainer):
    packed = bundle.pack(find_trainer(trainer, tmp_path / "project"))
    names = sorted(str(Path(path).relative_to(tmp_path)) for path in packed.files)
    return names, packed.unpack(tmp_path / "node")


def test_the_code_travels_and_results_environments_and_ignored_files_do_not(tmp_path):
    kept = [
        "code/near.py",
        "code/train.py",
        "project/.rayignore",
        "project/lib/results/__init__.py",
    ]
    write(*kept, "project/run.sh", text=TRAINER)
    write("project/.rayignore", text="*.ckpt\n/videos/")
    left = ("results/a", "any/pyvenv.cfg", "conda/conda-meta/x", ".git/HEAD", "a.ckpt", "videos/v")
    write(*(f"project/{name}" for name in (*left, "out/run.json", "out/measurements.jsonl")))
    write("shared/dataset")
    os.symlink(tmp_path / "shared", "project/data")
    os.symlink("lib", "project/alias")
    os.chmod("project/run.sh", 0o755)

    names, there = shipped(tmp_path, "../code/train.py:train")
    assert names == [*kept, "project/run.sh"]
    copy = Path(f"{tmp_path}/node{tmp_path}/project")
    assert os.access(copy / "run.sh", os.X_OK)
    assert (copy / "data").readlink() == tmp_path / "shared"
    assert (copy / "alias").readlink() == copy / "lib"
    assert there.moved(f"--in={tmp_path}/project/run.sh") == f"--in={copy}/run.sh"
    for left in (f"{tmp_path}/project/a.ckpt", str(tmp_path)):
        assert there.moved(left) == left


def packed(**keys):
    write_space("project", trainer="train.py:train", space={"x": [1]}, baseline={"x": 1}, **keys)
    packed = bundle.pack(load_space(Path("project/space.yaml"), {}).code_to_run())
    return {os.path.relpath(path, "project") for path in packed.files}, packed


def test_credentials_stay_behind_unless_they_are_asked_for_by_name():
    credentials = {".env", "a/.env.local", ".aws/config", "wandb_key.txt", "secrets.yaml", "k.pem"}
    write(*(f"project/{name}" for name in (*credentials, "secrets.py", "train.py")), text=TRAINER)
    write("project/account.json", text='{"private_key": "-----BEGIN PRIVATE KEY-----"}')
    names, sent = packed(environ={"WANDB_API_KEY": "hunter2"})
    assert names == {"secrets.py", "train.py"}
    assert set(sent.left_out.credentials) == {*credentials, "account.json"}

    write("project/.rayignore", text="!/.env\n!a/\n!.aws/")
    assert packed()[0] - names == {".rayignore", ".env", ".aws/config", "space.yaml"}


def test_of_what_git_ignores_only_the_code_and_the_files_that_are_named_travel():
    needed = {"_version.py", "local.yaml", "data/start.npz", "maps/a.txt", "levels/1", "asked.bin"}
    unneeded = {"data/other.npz", "wandb/run/events", "deep/notes.md"}
    write(*(f"project/{name}" for name in needed | unneeded), ".git/HEAD")
    write("project/train.py", text=f"{TRAINER}\nCONFIG, OUT = 'local', 'wandb'")
    write("project/local.yaml", text="start: data/start.npz\nmap: maps/a.txt")
    write(".gitignore", text="wandb/\n*.bin\n!")
    write("project/.gitignore", text="_version.py\nlocal.yaml\n/data\nmaps/\nlevels\nshared")
    write("project/deep/.gitignore", text="*.md")
    write("project/.rayignore", text="!asked.bin")
    os.symlink("/mnt/shared", "project/shared")
    names, sent = packed(fixed={"folder": "./levels"})
    assert needed <= names
    assert set(sent.left_out.ignored_by_git) == unneeded
    assert not unneeded & names
    assert os.path.abspath("project/shared") in sent.links
    assert "data/other.npz" in sent.left_out.notice()
    assert "!data/other.npz" in sent.left_out.advice("No such file: 'data/other.npz'", True)
    assert sent.left_out.advice("ValueError: the batch is too large", True) == ""


def test_a_closure_takes_the_modules_that_it_uses_along(tmp_path, monkeypatch):
    write("lib/my_agents/__init__.py", "project/notes.txt", text=TRAINER)
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    import my_agents

    packed = bundle.pack(find_trainer(lambda c, m: my_agents.train(c, m), tmp_path / "project"))
    assert str(tmp_path / "lib/my_agents/__init__.py") in packed.files
    assert str(tmp_path / "lib") in packed.import_path


def test_a_folder_that_is_too_large_is_refused_with_its_largest_parts(tmp_path):
    write("project/train.py", "project/checkpoints/a", text=TRAINER)
    os.truncate("project/checkpoints/a", 600 * 2**20)
    with pytest.raises(autotune.SpaceError, match=r"checkpoints \(600 MiB\).*\.rayignore"):
        shipped(tmp_path, "train.py:train")


def test_of_a_trials_files_the_small_ones_come_back(tmp_path):
    write("trial/logs/a.txt", "trial/model.pt", text="x")
    os.truncate("trial/model.pt", 65 * 2**20)
    assert bundle.gather(tmp_path / "trial") == ({"logs/a.txt": b"x"}, 1)


def test_nodes_with_gpus_go_first_then_the_commonest_unless_the_folder_has_its_own():
    large = replace(CPU_MACHINE, cores=64)
    machines = {"a": large, "b": CPU_MACHINE, "c": replace(CPU_MACHINE, ram_gib=16.2)}
    assert choose_machine(machines, None).cores == 4
    assert choose_machine(machines | {"d": GPU_MACHINE}, None) is GPU_MACHINE
    assert choose_machine(machines | {"d": GPU_MACHINE}, large) is large
    assert how_unlike(CPU_MACHINE, machines["c"]) == ""
    older = replace(CPU_MACHINE, versions={"torch": "2.4"})
    assert how_unlike(older, replace(older, versions={"torch": "2.9"})) == "torch is 2.9, not 2.4"


def test_without_ray_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("autotune.runner.ray.connection.find_spec", lambda name: None)
    write_space(".", space={"x": [1]}, baseline={"x": 1})
    with pytest.raises(autotune.SpaceError, match=r"rl-autotune\[ray\]"):
        autotune.search("space.yaml", ray="127.0.0.1:1025")

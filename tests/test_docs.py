"""The examples in the docs run, and the docs' links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from simulation import simulate
from support import CPU_MACHINE, GPU_MACHINE, PAGES, ROOT, blocks, experiment_of, toy_experiment

import autotune
from autotune.analysis.finding import SEVERITY_OF_CODE
from autotune.cli import app
from autotune.trainers.knobs import BUILT_INS

SYMPTOMS = ROOT / "search_spaces" / "symptoms"


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")])
def test_a_space_file_in_the_docs_is_valid(text, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    for script in ("train.py", "ppo.py"):
        Path(script).touch()
    Path("space.yaml").write_text(text)
    assert experiment_of("space.yaml").space.grid.count > 1


def test_the_readme_shows_the_shipped_sb3_space_file():
    shipped = (ROOT / "search_spaces" / "sb3" / "ppo.yaml").read_text()
    assert blocks(ROOT / "README.md", "yaml") == [shipped]


# The examples as they stand, but with short trials and short real runs.
PRELUDE = """
import functools, autotune
autotune.search = functools.partial(autotune.search, measure={"warmup": 0.05, "duration": 0.15})
autotune.Meter = lambda steps, seed=0, made=autotune.Meter: made(min(steps, 300), seed)
"""
# By page: what must hold once its examples have run, in order.
OUTCOMES = {
    "README.md": "assert len(trials) == 3 and result.best['num_envs'] > 1 and result.speedup > 1",
    "usage.md": "assert result.speedup > 1 and study.best_trials; "
    "train({'num_envs': 2}, autotune.Meter(steps=99))",
    "built-ins.md": "assert list(network.parameters())",
}


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page):
    shutil.copytree(ROOT / "results" / "example", "results/example")
    simulate(
        "results/space", toy_experiment(trainer="ppo", space={"num_envs": [4]}), lambda task: 100
    )
    program = "\n".join([PRELUDE, *blocks(page, "python"), OUTCOMES[page.name]])
    Path("example.py").write_text(program.replace('measure={"duration": "500ms"}, ', ""))
    subprocess.run([sys.executable, "example.py"], check=True)


def test_every_command_in_the_docs_is_one_that_autotune_takes():
    lines = [line for page in PAGES for text in blocks(page, "sh") for line in text.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("autotune ")]
    assert len(commands) > 10
    for _, name, *words in commands:
        typer.main.get_command(app).commands[name].make_context(name, words)


@pytest.mark.parametrize("built_in", BUILT_INS.values(), ids=BUILT_INS)
def test_every_setting_and_rule_of_a_built_in_is_documented(built_in):
    text = (ROOT / "docs" / "built-ins.md").read_text()
    assert [name for name in (*built_in.settings, *built_in.rules) if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]


def test_the_example_run_opens():
    assert autotune.load(ROOT / "results" / "example").speedup > 1


def test_every_finding_is_documented():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("diagnose.md", "outputs.md"))
    assert [code for code in SEVERITY_OF_CODE if f"`{code}`" not in text] == []


def test_every_file_that_the_docs_name_exists():
    """A name with a slash is a path from the repository or from the package."""
    pattern = r"`((?:[\w.-]+/)+(?:\w+\.py)?)`"
    top = {path.name for root in (ROOT, ROOT / "autotune") for path in root.iterdir()} - {"results"}
    paths = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    ours = [path for path in paths if path.split("/")[0] in top]
    assert len(ours) > 40
    assert [
        p for p in ours if not (ROOT / p).exists() and not (ROOT / "autotune" / p).exists()
    ] == []


@pytest.mark.parametrize("file", sorted(SYMPTOMS.glob("*.yaml")), ids=lambda file: file.name)
def test_each_symptoms_space_file_loads_and_has_its_section(file, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    for machine in (CPU_MACHINE, GPU_MACHINE):
        assert experiment_of(file, machine, needs_knobs=False).target.name
    assert file.name in (ROOT / "docs" / "diagnose.md").read_text()

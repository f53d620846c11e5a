"""The space file's JSON Schema agrees with the loader."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML
from support import PAGES, ROOT, blocks
from test_space_file import CLEAN, OWN, SAME, edited, load
from typer.testing import CliRunner

from autotune import SpaceError
from autotune.cli import app
from autotune.launch.starter_files import SCHEMA_FILE
from autotune.space.schema import schema_text

SCHEMA = json.loads(schema_text())
SCRIPT = "command: sh train.py {x}\nbaseline: {x: 1}\nspace: {x: [1, 2]}\n"
SHIPPED = [*ROOT.glob("search_spaces/**/*.yaml"), *ROOT.glob("benchmarks/**/*.yaml")]
SHIPPED = [path for path in SHIPPED if path.parent.name != "diagnosis"]  # its cases
EXAMPLES = {
    **{str(f.relative_to(ROOT)): f.read_text() for f in SHIPPED if "results" not in f.parts[-4:]},
    **{f"{p.name}-{n}": text for p in PAGES for n, text in enumerate(blocks(p, "yaml"))},
}


def complaints(text):
    keys = YAML(typ="safe", pure=True).load(text)
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(keys)]


def test_every_shipped_file_and_every_example_in_the_docs_is_valid():
    Draft7Validator.check_schema(SCHEMA)
    assert len(EXAMPLES) > 20
    assert {name: found for name, text in EXAMPLES.items() if (found := complaints(text))} == {}


@pytest.mark.parametrize(
    "text",
    [
        *(text for text in SAME.values() if isinstance(text, str) and "\t" not in text),
        OWN + "guard: off\nrules: x > 0\nbudget: {trials: none, time: '90'}",
        OWN + "guard: {samples-per-step: false, updates_per_step: {min: null}}",
        SCRIPT + "progress: sample-factory\nenviron: {A: {x}, B: 1}",
        SCRIPT + r"progress: {steps: 'step=(\d+)', scale: x}",
    ],
)
def test_a_spelling_that_the_loader_takes_is_valid(text):
    load(text)
    assert complaints(text) == []


@pytest.mark.parametrize(
    "text",
    [
        edited("limits", "limit"),
        edited("num_envs", "num_env"),
        edited("buffer_size", "buffersize"),
        edited("cpu_cores", "cpu_core"),
        edited("limits: {cpu_cores: {max", "LIMITS: {CPU_CORES: {mx"),
        edited("{max: 4}", "4"),
        edited("min}", "low}"),
        edited("time: 90", "time: soon"),
        edited("trials: 1000", "trials: 0"),
        edited("1000000", "1M"),
        *(edited("[1, 2, 4]", knob) for knob in ("[0, 1]", "[1.5]", "{min: 1, mx: 8}")),
        CLEAN + "guard: {samples_per_step: 2}",
        CLEAN + "verify: {seed: 3}",
        SCRIPT + "progress: tdqm",
        SCRIPT + "progress: {steps: 'step='}",
    ],
)
def test_a_typical_mistake_is_marked_and_refused(text):
    assert complaints(text)
    with pytest.raises(SpaceError):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        edited("{max: 4}", "{}"),
        edited("trainer: dqn\n", ""),
        edited("[1, 2, 4]", "{min: 1}"),
        edited("[1, 2, 4]", "{min: 1, max: 8, step: 1, factor: 2}"),
        edited("[1, 2, 4]", "{values: [1], max: 8}"),
        CLEAN + "command: sh train.py",
        SCRIPT + "environ: {A-B: 1}",
        SCRIPT + "config_file: {set: {a: 1}}",
    ],
)
def test_the_loader_refuses_what_the_schema_leaves_to_it(text):
    with pytest.raises(SpaceError):
        load(text)


def test_every_key_has_a_description():
    def keys(shape):
        for name, key in shape.get("properties", {}).items():
            yield name, key
            yield from keys(key)

    found = [pair for shape in (SCHEMA, *SCHEMA["definitions"].values()) for pair in keys(shape)]
    assert len(found) > 100
    assert [name for name, key in found if not key.get("description")] == []


def test_init_writes_the_schema_that_its_file_names_and_that_is_shipped():
    assert CliRunner().invoke(app, ["init"]).exit_code == 0
    named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", Path("space.yaml").read_text())
    shipped = ROOT / "search_spaces" / "built_in" / SCHEMA_FILE
    is_current = Path(named[1]).read_text() == shipped.read_text()
    assert is_current, f"Copy the file that `autotune init` writes to {shipped}."

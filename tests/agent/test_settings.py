"""The settings that each parser has, as the agent notes them in the script's own interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.agent.notes import INSPECT_VARIABLE
from autotune.agent.protocol import TRIAL_VARIABLE, TrialContext
from autotune.launch.flags import with_flag
from autotune.records.invocation import Invocation
from autotune.runner.local.launcher import agent_environ
from autotune.runner.local.script_notes import read_script_facts

PARSERS = {
    "argparse": """
import argparse
argparse.ArgumentParser().add_argument("--unused", default=1)
library = argparse.ArgumentParser()
library.add_argument("--of-a-library", default=5)
library.parse_args([])
parser = argparse.ArgumentParser()
parser.add_argument("-n", "--num-envs", type=int, default=4, help="envs at once")
parser.add_argument("--rate", type=float, default=0.5)
parser.add_argument("--token", default="hunter2")
parser.add_argument("--cuda", action="store_true")
print(parser.parse_args().num_envs)
""",
    "subcommand": """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--num-envs", type=int, default=4)
parser.add_subparsers().add_parser("train").add_argument("--rate", type=float, default=0.5)
print(parser.parse_args().num_envs)
""",
    "tyro": '''
import dataclasses, tyro
@dataclasses.dataclass
class Env:
    num_envs: int = 4
    """envs at once"""
@dataclasses.dataclass
class Args:
    env: Env
    rate: float = 0.5
print(tyro.cli(Args).env.num_envs)
''',
    "tyro's function": """
import tyro
def main(num_envs: int = 4, rate: float = 0.5):
    print(num_envs)
tyro.cli(main)
""",
    "hydra": """
import hydra, pathlib
pathlib.Path("c.yaml").write_text("env: {num_envs: 4}\\nrate: 0.5\\nfollower: ${rate}")
@hydra.main(config_path=".", config_name="c", version_base=None)
def main(config):
    print(config.env.num_envs)
main()
""",
    "absl": """
from absl import app, flags
flags.DEFINE_integer("num_envs", 4, "envs at once")
flags.DEFINE_float("rate", 0.5, "")
app.run(lambda _: print(flags.FLAGS.num_envs))
""",
    "jsonargparse": """
import jsonargparse
def main(num_envs: int = 4, rate: float = 0.5):
    print(num_envs)
jsonargparse.auto_cli(main)
""",
    "click": """
import click
@click.command()
@click.option("--num-envs", default=4, help="envs at once")
@click.option("--rate", default=0.5)
def main(num_envs, rate):
    print(num_envs)
main()
""",
}
TYPED = {"hydra": ["rate=0.25"], "subcommand": ["train", "--rate", "0.25"]}


def run(argv):
    context = TrialContext(os.getcwd(), 0, speed_trial=True).encode()
    environ = {**os.environ, TRIAL_VARIABLE: context, INSPECT_VARIABLE: "1"}
    environ |= agent_environ(Invocation(), environ)
    done = subprocess.run(argv, env=environ, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout


def settings_of(source, *words):
    Path("t.py").write_text(source)
    run([sys.executable, "t.py", *words])
    found = read_script_facts(Path(), os.getcwd(), str).settings
    return {own.name.rpartition(".")[2]: own for own in found}


@pytest.mark.parametrize("parser", PARSERS)
def test_each_parsers_settings_are_found_and_can_be_set(parser):
    typed = TYPED.get(parser, ["--rate", "0.25"])
    found = settings_of(PARSERS[parser], *typed)
    numbers = {name: own.value for name, own in found.items() if own.value is not None}
    assert numbers == {"num_envs": 4, "rate": 0.25}
    assert ("envs at once" in PARSERS[parser]) == (found["num_envs"].help == "envs at once")
    assert run(with_flag([sys.executable, "t.py", *typed], found["num_envs"].key, "8")) == "8\n"


def test_a_flag_is_known_by_the_spelling_that_was_typed():
    assert settings_of(PARSERS["argparse"], "-n", "2")["num_envs"].key == "-n"


def test_values_that_the_script_computes_are_told_apart():
    source = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--overwritten", type=int, default=3)
parser.add_argument("--filled", type=int)
parser.add_argument("--kept", type=int, default=5)
args = parser.parse_args()
args.overwritten, args.filled = 30, 40
parser.set_defaults(kept=None)
parser.parse_args()
"""
    found = {name: (own.value, own.final_value) for name, own in settings_of(source).items()}
    assert found == {"overwritten": (3, 30), "filled": (40, None), "kept": (5, None)}

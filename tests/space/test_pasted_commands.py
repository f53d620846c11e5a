"""Commands as people paste them mean what they mean in bash, or are refused with the cause."""

import json
import os
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from simulation import Simulator, simulate
from support import CPU_MACHINE, FORMAT_1, experiment_of, need

from autotune import ResumeError, SpaceError
from autotune.cli.subject import load_subject
from autotune.space.load import load_space
from autotune.space.reload import reload_space
from autotune.store.run import read_run

KNOB = "space: {n: [1, 2]}\nbaseline: {n: 1}\n"
NO_BREAK_SPACE, EN_DASH = "\N{NO-BREAK SPACE}", "\N{EN DASH}"


@pytest.fixture(autouse=True)
def project(isolated, monkeypatch):
    """``./show`` prints the variable LABEL and its arguments."""
    Path("show").write_text('#!/bin/sh\nprintf "%s\\0" "$LABEL" "$@"\n')
    Path("show").chmod(0o755)
    variables = {"HOME": "/home/me", "ONE": "1", "TWO": "x  y", "EMPTY": "", "LABEL": "old"}
    for name, value in {**variables, "PWD": os.getcwd()}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)


def baseline_of(experiment, speed_trial=False):
    return experiment.invocation(experiment.space.baseline, 0, Path("/trial"), speed_trial)


def read(text, speed_trial=False):
    Path("space.yaml").write_text(f"{text}\n{KNOB}", encoding="utf-8")
    return baseline_of(experiment_of("space.yaml"), speed_trial)


def block(line):
    return f"command: |\n{textwrap.indent(line, '  ')}"


def in_bash(line):
    done = subprocess.run([need("bash"), "-c", line], capture_output=True, text=True, check=True)
    return done.stdout.split("\0")[:-1]


@pytest.mark.parametrize(
    "line",
    [
        "./show {n} \\\n  algo.lr=0.1 \\\n  --flag",
        "./show {n} long\\\nword",
        "# train\n./show {n}  # --debug\n# --more",
        "./show {n} a#b '#c' \\#d",
        "./show {n} ~ ~/runs '~/runs' \\~ a~ --dir=~/runs dir=~/runs:~/more ~root/x",
        './show {n} $ONE ${ONE}0 "$HOME/data" \'$HOME\' \\$HOME "\\$HOME" $ a$',
        './show {n} $TWO "$TWO" $EMPTY "$EMPTY" ${UNSET:-4} ${EMPTY:-5} "${EMPTY-6}"',
        "./show {n} $PWD/x $(pwd)/y",
        "./show {n} '' \"\" a''b 'it'\"'\"'s' \"a\\\"b\" \"a\\b\" a\\ b",
        "./show {n} 3.10 010 1e-4 True null",
        "./show {n} '>' \"a|b\" 'x;y' \\& '${algo.lr}' \"\\${lr}\"",
        "./show {n} '*.txt' \\*.txt net=[64,64]",
        "LABEL=~/new ./show {n}",
        'LABEL="$LABEL:$TWO" ./show {n};',
        'export LABEL=new\nSIZE=7\n./show {n} $SIZE "$LABEL"',
        f"./show {{n}} 'a{NO_BREAK_SPACE}b' café",
    ],
)
def test_a_line_means_what_it_means_in_bash(line):
    expected, invocation = in_bash(line.replace("{n}", "1")), read(block(line))
    assert [invocation.environ.get("LABEL", "old"), *invocation.argv[1:]] == expected
    assert in_bash(invocation.shell_line()) == expected


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("command: >-\n  ./show \\\n  n={n} \\\n  algo.lr=0.1", ["n=1", "algo.lr=0.1"]),
        ("command: ./show \\\n  n={n} \\\n  --flag", ["n=1", "--flag"]),
        ("command: >\n  ./show {n}\n  # --debug\n  --flag", ["1", "--flag"]),
        ("command: |\n  ./show {n}\n    --flag 2", ["1", "--flag", "2"]),
        ("command: |\n  (env) $ ./show {n}", ["1"]),
        ("command: |\n  ./show {n}\n  --flag\n  algo.lr=2", ["1", "--flag", "algo.lr=2"]),
        ("command: [./show, {n}, 3.10, 010, 1e-4, True]", ["1", "3.10", "010", "1e-4", "True"]),
        ("command: [./show, {n}, ~/a, '~/a', $ONE, '$ONE', '']", "1|/home/me/a|~/a|1|$ONE|"),
        ("command: ./show {n} a=${algo.lr} b=${now:%H}", ["1", "a=${algo.lr}", "b=${now:%H}"]),
        ("command: ./show {n} 'a=${{n}}' 'b=${{algo.lr}}'", ["1", "a=${n}", "b=${algo.lr}"]),
        ("command: ./show {n} a=${oc.env:HOME,${x.y}}", ["1", "a=${oc.env:HOME,${x.y}}"]),
        ("command: bash -c './show {n} $ONE > log'", ["-c", "./show 1 $ONE > log"]),
    ],
)
def test_yaml_and_hydra_do_not_change_the_arguments(text, arguments):
    expected = arguments.split("|") if isinstance(arguments, str) else arguments
    assert list(read(text).argv[1:]) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("./show {n} > log", "has >, but there is no shell"),
        ("./show {n}>log", "has >, but there is no shell"),
        ("./show {n} &> log", "has &>"),
        ("./show {n} 2>&1", "has >&"),
        ("./show {n} | tee log", "has |"),
        ("./show {n} &", "has &"),
        ("./show {n}; echo done", "a second command (echo ...)"),
        ("./show --prepare\n./show {n}", "a second command (./show ...)"),
        ("./show --prepare\n  ./show {n}", "a second command (./show ...)"),
        ("./show {n} --cuda\nwandb sync", "a second command (wandb ...)"),
        ("```bash\n./show {n}\n```", "has `"),
        ("./show {n} *.txt", "has *.txt"),
        ("LABEL=new ./show {n} $LABEL", "whose variable the same line sets"),
        ("./show {n} 'open", "no closing quotation"),
        ("cd src && ./show {n}", "it runs in workdir"),
        ("./show {n} $(date)", "has $("),
        ("./show {n} `date`", "has `"),
        ('./show {n} "$@"', "has $@"),
        ("./show {n} ${HOME%/*}", "has ${HOME%/*}"),
        ("./show {n} $UNSET", "uses $UNSET, which is not set"),
        ("./show size=${n}", "has ${n}, which is ambiguous"),
        ("./show ^\n  {n}", "has ^"),
        (f"./show --n{NO_BREAK_SPACE}{{n}}", "U+00A0 (no-break space)"),
        (NO_BREAK_SPACE.join(["./show", *["--option"] * 50, "{n}"]), "U+00A0 (no-break space)"),
        (f"./show {EN_DASH}n {{n}}", "U+2013 (en dash)"),
        ("./show \u201c{n}\u201d", "straight quotes"),
        ("x" * 300 + " {n}", "is not on the PATH"),
    ],
)
def test_what_needs_a_shell_is_refused_with_its_cause(line, cause):
    with pytest.raises(SpaceError, match=r"space\.yaml:1: command") as refusal:
        read(block(line))
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("command: ./show {n} {v}\nfixed: {v: ~/data}", "fixed.v reaches the script as"),
        ("command: ./show {n} {v}\nfixed: {v: $HOME/data}", "are not expanded"),
        ("command: ./show {n} {v}\nfixed: {v: 3.10}", "3.10, which reaches the script as 3.1."),
        ("command: ./show {n} {v} {w}\nfixed: {v: '3.10', w: '${lr}'}", None),
        (block("./show {n} \\\nsync\n--flag\nlr=1\n  CartPole-v1"), None),
    ],
)
def test_what_a_shell_would_read_otherwise_gets_a_notice(text, notice):
    read(text)
    notices = load_space(Path("space.yaml"), {}).notices
    assert [notice in own for own in notices] == ([True] if notice else [])


def test_a_yaml_comment_that_starts_inside_quotes_is_named():
    with pytest.raises(SpaceError, match=r"space\.yaml:1: command .* start of a comment"):
        read('command: ./show {n} --tag "run #3"')
    assert read('command: ./show {n} "a b"  # it\'s a note').argv[1:] == ("1", "a b")


def test_environ_extends_a_variable_and_keeps_a_number_as_written():
    environ = "{LABEL: '$LABEL:~/lib', UNSET: '$UNSET:/opt', VERSION: 3.10, PRICE: '\\$ONE'}"
    assert read(f"command: ./show {{n}}\nenviron: {environ}").environ == {
        "LABEL": "old:/home/me/lib",
        "UNSET": ":/opt",
        "VERSION": "3.10",
        "PRICE": "$ONE",
    }


def test_the_words_after_diagnose_are_passed_as_they_are():
    words = ["./show", "", "~", "$ONE", "${HOME}", "${algo.lr}", "{'a': 1}", "{seed}", ">", "a b"]
    loaded, _ = load_subject(words)
    assert list(baseline_of(loaded.fit(CPU_MACHINE)).argv) == words


def test_diagnose_splits_a_command_that_was_quoted_whole():
    loaded, _ = load_subject(["./show --config c.yaml"])
    assert baseline_of(loaded.fit(CPU_MACHINE)).argv == ("./show", "--config", "c.yaml")


def test_trial_args_reach_speed_trials_only():
    text = "command: ./show {n}\ntrial_args: --eval-freq -1 --dir {trial_dir}"
    speed, real = read(text, speed_trial=True), read(text)
    assert (speed.argv[1:], speed.folder) == (
        ("1", "--eval-freq", "-1", "--dir", "/trial"),
        "/trial",
    )
    assert (real.argv[1:], real.folder) == (("1",), None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trainer: dqn\ntrial_args: --quick", "trial_args is for a command"),
        ("command: ./show\ntrial_args: --n {n}", "space.n reaches the trainer nowhere"),
    ],
)
def test_trial_args_cannot_stand_in_for_the_command(text, cause):
    with pytest.raises(SpaceError, match=cause):
        read(text)


def search(text):
    Path("space.yaml").write_text(f"{text}\n{KNOB}")
    loaded = load_space(Path("space.yaml"), {"verify": False})
    backend = Simulator(lambda task: {"env_steps_per_sec": 100.0 * task.config["n"]})
    simulate("out", loaded.fit(CPU_MACHINE), backend, code=loaded.code)
    return backend.tasks


def test_a_search_resumes_only_with_the_same_variables_and_trial_args(monkeypatch, no_fsync):
    text = "command: ./show {n} $ONE ~/runs\nenviron: {LABEL: '$LABEL:more'}"
    assert search(text)
    monkeypatch.setenv("HOME", "/home/elsewhere")
    monkeypatch.setenv("LABEL", "another shell's")
    assert not search(text)
    with pytest.raises(ResumeError, match="trial_args was not set and is now --quick"):
        search(f"{text}\ntrial_args: --quick")
    monkeypatch.setenv("ONE", "2")
    with pytest.raises(ResumeError, match=r"the value of \$ONE"):
        search(text)


def test_a_command_that_format_1_stored_keeps_its_meaning():
    shutil.copytree(FORMAT_1 / "command", "old")
    header = json.loads(Path("old/run.json").read_text())
    stored = ["./show", "{config_file}", "~/runs", "$ONE", "${{HOME}}", "#", "*.txt", ""]
    for revision in header["history"]:
        revision["request"] |= {"command": stored, "environ": {"LABEL": "$ONE {rate}"}}
    Path("old/run.json").write_text(json.dumps(header))
    Path("config.yaml").write_text("train: {rate: 1}")
    run = read_run(Path("old"))
    reloaded = reload_space(run.header.request, Path.cwd(), None, None, None).fit(CPU_MACHINE)
    for invocation in map(baseline_of, (run.experiment, reloaded)):
        assert invocation.argv[2:] == ("~/runs", "$ONE", "${HOME}", "#", "*.txt")
        assert invocation.environ["LABEL"] == "$ONE 1000"


def test_an_override_replaces_a_setting_however_its_key_is_spelled():
    text = "command: ./show {n}\nMeasure: {Warmup-Steps: 5, Duration: 3}\n"
    Path("space.yaml").write_text(text + KNOB)
    measure = load_space(Path("space.yaml"), {"measure": {"warmup_steps": 9}}).request.measure
    assert (measure.warmup_steps, measure.duration) == (9, 3)

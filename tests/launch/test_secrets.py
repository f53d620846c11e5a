"""API keys reach the trainer, and none of the files that people share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from simulation import simulate
from support import CPU_MACHINE, FORMAT_1, cli, experiment_of, summary, write_space

from autotune.errors import ResumeError, SpaceError
from autotune.launch.secrets import Mask
from autotune.operations import rebuild_outputs
from autotune.records.measurements import SpeedMeasurement, Stage, Status
from autotune.records.script_facts import CallArgument, Edit, ScriptFacts, ScriptSetting
from autotune.space import secret_keys
from autotune.space.load import load_space, recall_secrets
from autotune.space.reload import reload_space
from autotune.store.codec import without_quoted_secrets
from autotune.store.journal import open_journal
from autotune.store.run import OUTPUT_FILES, RUN_FILE, read_run

HEX = "0123456789abcdef0123456789abcdef01234567"


def load(words="", **keys):
    return experiment_of(command=f"true {{n}} {words}", space={"n": [1]}, baseline={"n": 1}, **keys)


def baseline_of(experiment):
    return experiment.invocation({"n": 1}, 0, Path("/trial"), speed_trial=True)


@pytest.mark.parametrize(
    ("keys", "secret"),
    [
        ({"environ": {"WANDB_API_KEY": HEX}}, HEX),
        ({"environ": {"MY_TOKEN": "plainwords"}}, "plainwords"),
        ({"environ": {"TRACKING_URI": "postgres://me:hunter2@localhost/runs"}}, "hunter2"),
        ({"environ": {"AWS_SECRET_ACCESS_KEY": "/JalrXUtn/K7MDENG"}}, "/JalrXUtn/K7MDENG"),
        ({"environ": {"DB_PASSWORD": "\\$ECRET9x"}}, "$ECRET9x"),
        ({"words": "--db 'postgres://me:$ecret9x@localhost'"}, "$ecret9x"),
        ({"words": "--password '~tilde99'"}, "~tilde99"),
        ({"words": "--token SECRET4xyz"}, "SECRET4xyz"),
        ({"words": "logger.token=SECRET4xyz"}, "SECRET4xyz"),
        ({"words": f"--wandb-key {HEX}"}, HEX),
        ({"words": "--db-password=hunter2"}, "hunter2"),
        ({"words": f"+logger.api_key={HEX}"}, HEX),
        ({"words": f"--login hf_{HEX}"}, f"hf_{HEX}"),
        ({"words": f"--header 'Authorization: Bearer {HEX}'"}, HEX),
        ({"words": f"""--logger '{{{{"apiKey": "{HEX}"}}}}'"""}, HEX),
        ({"words": "--api-key {k}", "fixed": {"k": HEX}}, HEX),
        ({"words": f"--note {HEX}", "environ": {"COMET_API_KEY": HEX}}, HEX),
        ({"trial_args": f"--token {HEX}"}, HEX),
        ({"words": "{config_file}", "config_file": {"path": "c.yaml"}}, HEX),
        ({"words": "--login $EXPORTED"}, HEX),
        ({"words": "--header 'Authorization: Basic dXNlcjpwdw=='"}, "dXNlcjpwdw=="),
        ({"words": "'--header=X-Api-Key: two words'"}, "words"),
        ({"words": "--password 'one&two three'"}, "three"),
        ({"words": "'db.password=one&two three'"}, "three"),
        ({"words": "--password user=hunter2"}, "hunter2"),
        ({"words": "'--password=one two=hunter2'"}, "hunter2"),
        ({"words": "--password -hunter2"}, "hunter2"),
        ({"words": "--password 'a{{hunter2}}'"}, "hunter2"),
        ({"words": "--api-keys first1 hunter2"}, "hunter2"),
        ({"words": "--opts api_key=hunter2,lr={n}"}, "hunter2"),
        ({"words": "--url 'http://localhost/?token=hunter2&n={n}'"}, "hunter2"),
        ({"words": "--password={p}", "fixed": {"p": 73519}}, "73519"),
        ({"words": "--key 550e8400-e29b-41d4-a716-446655440000"}, "550e8400"),
        ({"words": "--key Zk3pQ9xWm2LtV7ra"}, "Zk3pQ9xWm2LtV7ra"),
    ],
)
def test_a_secret_is_passed_on_but_neither_stored_nor_shown(keys, secret, monkeypatch):
    monkeypatch.setenv("EXPORTED", HEX)
    Path("c.yaml").write_text(f"logger:\n  api_key: {HEX}\n")
    experiment = load(**keys)
    invocation = baseline_of(experiment)
    assert secret in json.dumps([invocation.argv, invocation.environ, invocation.files])
    assert secret not in experiment.asked.model_dump_json()
    assert secret not in experiment.target.name + invocation.shell_line()
    echoed = experiment.secrets.hide(f"ValueError: {invocation.argv} {invocation.environ}")
    assert secret not in echoed
    for value in invocation.secrets:
        assert value not in experiment.secrets.hide(f"ValueError: cannot log in with {value}")
    assert invocation.secrets


def test_settings_that_only_sound_like_secrets_stay_readable():
    words = (
        "--obs-key image --max-tokens 4096 --eos-token end --key-file /keys/a.pem --forward-pass 2"
        " --secret /run/secrets/db --private-key ~/id"
    )
    experiment = load(words, environ={"TOKENIZERS_PARALLELISM": "false"}, fixed={"key": "reward"})
    assert "<secret" not in experiment.asked.model_dump_json()


@pytest.mark.parametrize(
    "env_id",
    [
        "lbforaging:Foraging-8x8-2p-3f-v3",
        "CartPole-v1",
        "PongNoFrameskip-v4",
        "ALE/MontezumaRevenge-v5",
        "mpe:SimpleSpeakerListener",
        "rware:rware-tiny-2ag",
        "pz-mpe-simple-spread",
    ],
)
def test_an_env_id_under_the_name_key_is_no_secret(env_id):
    Path("c.yaml").write_text(f"env_args:\n  key: {env_id}\n")
    words = f"""--key {env_id} 'env_args.key="{env_id}"' {{config_file}}"""
    experiment = load(words, config_file={"path": "c.yaml"})
    assert "<secret" not in experiment.asked.model_dump_json()
    assert experiment.secrets.hide(f"{{'key': '{env_id}'}}") == f"{{'key': '{env_id}'}}"


def test_a_function_gets_a_secret_number_as_a_number():
    keys = {"space": {"n": [1]}, "baseline": {"n": 1}, "fixed": {"password": 73519}}
    experiment = experiment_of(trainer=lambda config, meter: None, **keys)
    assert "73519" not in experiment.asked.model_dump_json()
    assert json.dumps(experiment.space.values({})) == '{"password": 73519}'


def forget_secrets():
    """As in a new process."""
    secret_keys._by_request.clear()


def parsed(text):
    return YAML(typ="rt").load(text)


CONFIGS = [
    "password: Tr0ub4dor&LEAK, x",
    "api_key: >-\n  LEAK one\n  LEAK two\n",
    "private_key: |  # LEAK\n  LEAK\n\n  LEAK 2\n",
    "access_token:\n  LEAK_next_line",
    'password: "a\\"LEAK\\n\\u00e9 {x}"',
    "password: 'it''s LEAK'",
    "first: &p LEAK\ndb: {password: *p}",
    "password: &p !!str LEAK\nagain: *p",
    "passwords: [LEAK1, 'LEAK 2']",
    "credentials:\n  user: LEAK1\n  more:\n  - LEAK2\n  # - LEAK3",
    "base: &b {pin: LEAK}\nsecrets: {<<: *b}",
    "password: 73519",
    "password:  # LEAK\n  config.LEAK",
    "api_key_prod: LEAK12345\nauth: me:LEAK",
    "env: [{name: API_KEY, value: LEAK}]\nargs: [--password, LEAK2]",
    "url: 'postgres://me:LEAK@localhost'",
    "headers: ['Authorization: Basic LEAK==']",
    "# password: one&LEAK two\n# api_key: >-\n#   LEAK\nx: 1  # token: LEAK",
    "password: hunter2  # was LEAK",
    '{"n": 1, "password": 73519, "auth": {"apiKey": "\\"LEAK\\u00e9"}}',
]


@pytest.mark.parametrize("text", CONFIGS)
def test_a_config_file_loses_its_secrets_however_it_spells_them(text):
    text = text if text.startswith("{") else f"n: 1\n{text}\n"
    Path("c.yaml").write_text(text)
    experiment = load("{config_file}", config_file={"path": "c.yaml", "set": {"n": 2}})
    copy = baseline_of(experiment).files["c.yaml"]
    assert copy == text.replace(": 1", ": 2", 1)
    assert parsed(copy.written)["n"] == 2
    for shared in (copy.written, experiment.asked.model_dump_json()):
        assert "LEAK" not in shared
        assert "73519" not in shared

    experiment.secrets.config_text = None  # the values alone, as when the file has been edited
    from_values = baseline_of(experiment).files["c.yaml"]
    assert YAML(typ="safe").load(from_values) == YAML(typ="safe").load(copy)


def test_a_config_file_that_is_not_yaml_loses_its_secrets_too():
    text = '[db]\npassword = one LEAK\napi_key = """\nLEAK"""\nlr = 3\n'
    Path("c.ini").write_text(text)
    experiment = load("{config_file}", config_file={"path": "c.ini"})
    assert baseline_of(experiment).files["c.ini"] == text
    assert "LEAK" not in experiment.asked.config_file.text
    assert "lr = 3" in experiment.asked.config_file.text


def test_script_notes_lose_their_secrets_and_keep_the_place_of_an_edit():
    source = 'PPO(login(api_key="hunter2"), n_steps=64)'
    edit = Edit(1, source, source.index("64"), source.index("64") + 2)
    settings = (
        ScriptSetting("--password", "password", 73519),
        ScriptSetting("--n", "n", 1, help=f"needs hf_{HEX}"),
    )
    facts = ScriptFacts((CallArgument("a.PPO.n_steps", 64, edit=edit),), settings)
    run = SpeedMeasurement({}, Stage.EXPLORE, 0, 0, Status.OK, script=facts)
    facts = without_quoted_secrets(run, Mask({})).script
    assert not any(secret in repr(facts) for secret in ("hunter2", "73519", HEX))
    edit = facts.arguments[0].edit
    assert edit.source[edit.start : edit.end] == "64"


def shared_text(folder):
    paths = [Path(folder, name) for name in OUTPUT_FILES]
    return "".join(path.read_text(encoding="utf-8") for path in paths if path.exists())


def test_a_report_rebuilt_from_format_1_has_no_secret():
    shutil.copytree(FORMAT_1 / "command", "old")
    header, journal = json.loads(Path("old", RUN_FILE).read_text()), Path("old/measurements.jsonl")
    for revision in header["history"]:
        revision["request"]["environ"]["WANDB_API_KEY"] = HEX
    Path("old", RUN_FILE).write_text(json.dumps(header))
    first = json.loads(journal.read_text().splitlines()[0])
    failure = {"status": "crashed", "reason": f"refused {HEX}", "trial": 9, "metrics": {}}
    with journal.open("a") as file:
        print(json.dumps(first | failure | {"config": {"rate": 5, "num_threads": 1}}), file=file)
    rebuild_outputs(read_run(Path("old")))
    assert "refused <secret:WANDB_API_KEY>" in Path("old/trials.csv").read_text()
    assert HEX not in shared_text("old")


CONFIG = "n: 1\npassword: Tr0ub4dor&LEAK\napi_key: >-\n  LEAK_folded\nkey: PongNoFrameskip-v4\n"
COMMAND = "true {n} {config_file} --password other&LEAK --key PongNoFrameskip-v4"
AS_STORED = {
    1: (COMMAND, CONFIG),
    2: (
        "true {n} {config_file} --password <secret:PASSWORD> --key <secret:KEY>",
        "n: 1\npassword: <secret:PASSWORD_2>&LEAK\napi_key: >-\n  LEAK_folded\nkey: <secret:KEY>\n",
    ),
}


def older_folder(version):
    """As the release that wrote this format left it."""
    Path("c.yaml").write_text(CONFIG)
    keys = {"command": COMMAND.split(), "config_file": {"path": "c.yaml"}, "trainer": None}
    loaded = load_space(write_space(".", space={"n": [1]}, baseline={"n": 1}, **keys), {})
    simulate("old", loaded.fit(CPU_MACHINE), lambda task: 100, code=loaded.code)
    header, (command, config) = json.loads(Path("old", RUN_FILE).read_text()), AS_STORED[version]
    header |= {"format": version, "space_file": "space.yaml"}
    header["trainer"]["name"] = command
    header["history"][0]["request"]["command"] = command.split()
    header["history"][0]["request"]["config_file"]["text"] = config
    Path("old", RUN_FILE).write_text(json.dumps(header))
    forget_secrets()


def reopen(how):
    if how == "resume":
        loaded = load_space(Path("space.yaml"), {})
    else:
        run = read_run(Path("old"))
        loaded = reload_space(run.header.request, run.workdir, run.header.space_file, None, None)
    with open_journal(Path("old"), loaded.fit(CPU_MACHINE), loaded.code, 0, loaded.file) as journal:
        assert journal.run.measurements
        assert_originals_reach_the_trainer(journal.run)
    forget_secrets()


def assert_originals_reach_the_trainer(run=None):
    if run is None:
        run = read_run(Path("old"))
        recall_secrets(run.experiment.asked, run.workdir, run.header.space_file)
    invocation = baseline_of(run.experiment)
    assert list(invocation.argv[3:]) == COMMAND.split()[3:]
    assert invocation.files["c.yaml"] == CONFIG
    forget_secrets()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("how", ["resume", "verify"])
def test_an_older_folder_loses_its_secrets_and_still_runs(version, how, no_fsync):
    older_folder(version)
    assert_originals_reach_the_trainer()
    for _ in range(2):
        reopen(how)
        assert "LEAK" not in Path("old", RUN_FILE).read_text()
        assert_originals_reach_the_trainer()
    Path("c.yaml").write_text(CONFIG.replace("Pong", "Breakout"))
    with pytest.raises(ResumeError, match="config file"):
        reopen(how)


def test_a_secret_that_only_an_older_folder_had_is_then_taken_from_a_variable(monkeypatch):
    older_folder(1)
    Path("space.yaml").unlink()
    before = Path("old", RUN_FILE).read_bytes()
    assert_originals_reach_the_trainer()
    assert Path("old", RUN_FILE).read_bytes() == before
    reopen("verify")
    assert "LEAK" not in Path("old", RUN_FILE).read_text()
    with pytest.raises(SpaceError, match="Export PASSWORD"):
        reopen("verify")
    monkeypatch.setenv("PASSWORD", "other&LEAK")
    reopen("verify")


SCRIPT = """
import os, sys, time
given = f"{sys.argv[4]} {os.environ['WANDB_API_KEY']}"
print(sys.argv, given, file=sys.stderr)
if sys.argv[1] == "2":
    raise RuntimeError(f"cannot log in with {given}")
while sys.argv[2] == "true":
    print(f"step={int(time.monotonic() * 1000)}")
    time.sleep(0.01)
print(given)
"""


@pytest.mark.slow
def test_a_search_shares_no_secret_and_its_pick_still_gets_them(tmp_path):
    Path("train.py").write_text(SCRIPT)
    space = write_space(
        tmp_path,
        trainer=None,
        command=f"{sys.executable} train.py {{n}} {{speed_trial}} --password hunter2",
        environ={"WANDB_API_KEY": HEX},
        progress={"steps": r"step=(\d+)"},
        space={"n": [1, 2]},
        baseline={"n": 1},
    )
    assert cli("search", space, "--out", "out").returncode == 0
    shared = shared_text("out") + Path("out", RUN_FILE).read_text()
    shared += "".join(log.read_text() for log in Path("out/logs").iterdir())
    assert "cannot log in" in shared
    assert HEX not in shared
    assert "hunter2" not in shared
    assert cli("run", "out").stdout == f"hunter2 {HEX}\n"

    space.unlink()
    assert "Export PASSWORD" in cli("run", "out").stderr
    exported = {**os.environ, "PASSWORD": "a", "WANDB_API_KEY": "b"}
    line = summary("out")["baseline"]["command"]
    assert subprocess.check_output(line, shell=True, env=exported, text=True) == "a b\n"

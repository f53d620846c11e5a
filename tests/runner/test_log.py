"""A run's log shows what the trainer printed, but for its secrets."""

import json
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from autotune.launch.secrets import Mask, ambient_secrets
from autotune.runner.local import trial_process as log_module
from autotune.runner.local.trial_process import HEAD_BYTES, TAIL_BYTES, Log

SECRET = 'LEAK "it\'s" \\é\nLEAK_second_line'


@pytest.fixture
def log(monkeypatch):
    """Each write comes a second after the last."""
    monkeypatch.setattr(log_module, "time", SimpleNamespace(monotonic=count().__next__))
    return Log(Path("run.log"), "", Mask({SECRET: "<secret:GIVEN>"}))


@pytest.mark.parametrize(
    "printed",
    [
        SECRET,
        json.dumps(SECRET),
        repr(SECRET),
        repr(SECRET.encode()),
        repr(json.dumps([SECRET])),
        quote(SECRET),
        "Namespace(lr=0.1, password='a, LEAK', seed=1)",
        "['train.py', '--api-key', 'LEAK1', '--header', 'Authorization: Basic LEAK']",
        "OrderedDict([('WANDB_API_KEY', 'LEAK')])",
        json.dumps(json.dumps({"password": "a LEAK"})),
        "{'api_keys': ['one', 'LEAK']}",
        "sent Authorization: Basic LEAK== to the server",
        "header='X-Api-Key: one LEAK=2'",
        "DB_PASSWORD=one&two LEAK",
        "INFO config: password: one LEAK, lr: 3",
        "db:\n  api_key: >-\n    one\n    LEAK\n  passwords:\n  - LEAK\n",
        "|wandb_key|LEAK|",
        "│ password │ LEAK │",
        "\x1b[36mpassword\x1b[0m=\x1b[35mLEAK\x1b[0m",
        "GET http://localhost/?access_token=LEAK&page=2",
        "-----BEGIN RSA PRIVATE KEY-----\nLEAK\nLEAK==\n-----END RSA PRIVATE KEY-----",
        "." * 300 + " password=" + "LEAK" * 100,
    ],
)
def test_a_secret_is_hidden_even_if_it_comes_a_byte_at_a_time(log, printed):
    for byte in f"first\n{printed}\nstep=1\n".encode():
        log.write(bytes([byte]))
    text = Path("run.log").read_text()  # the run has not ended
    assert "LEAK" not in text
    assert "<secret:" in text
    assert text.startswith("first\n")
    assert text.endswith("\nstep=1\n")


def test_what_only_sounds_like_a_secret_is_logged_as_it_is(log):
    printed = (
        "key=lbforaging:Foraging-8x8-2p-3f-v3 tokens=4096 password=None pass 3 of 10\n"
        "    key = jax.random.PRNGKey(0)\nKeyError: 'api_key'\n"
        "    login(password=args.password)\n| é | 3 |\r"
    ).encode() + b"\xff no newline"
    log.write(printed)
    log.close()
    assert Path("run.log").read_bytes() == printed


@pytest.mark.parametrize("secret", [SECRET, "password: LEAK_one_LEAK_two_LEAK"])
@pytest.mark.parametrize("between", [0, 100_000])
def test_a_secret_at_the_cut_of_a_long_log_is_hidden(log, secret, between):
    line = f"\n{secret}\n".encode()
    log.write(b"." * (HEAD_BYTES - 16) + line + b"." * between + line + b"." * (TAIL_BYTES - 18))
    log.close()
    assert b"LEAK" not in Path("run.log").read_bytes()


def test_secrets_of_the_environment_and_of_dot_env_are_known(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from the shell")
    Path(".env").write_text("export WANDB_API_KEY='from a file' # mine\nENV=CartPole-v1\n")
    hidden = Mask(ambient_secrets(".")).hide("from the shell, from a file, CartPole-v1")
    assert hidden == "$HF_TOKEN, <secret:WANDB_API_KEY>, CartPole-v1"

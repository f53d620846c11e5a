"""A patched config file is what the same edit by hand would give."""

from pathlib import Path

import pytest
import yaml
from support import experiment_of

from autotune import SpaceError
from autotune.errors import ConfigError
from autotune.launch.config_file import patched
from autotune.store.disk import write_files

SHARED = "base: &base\n  n: 1\n  net: {width: 8}\n"


@pytest.mark.parametrize(
    ("text", "key", "by_hand"),
    [
        ("# mine\nn: 1  # note\nlr: 1e-3\nmode: 010\n", "n", None),
        ("n: 1\r\nat: 1:30\r\nname: ${algo.lr}\r\nnew: ???\r\n", "n", None),
        ("n: !!float 1\nenv: !custom {a: b}\n", "n", None),
        ("n: &size 1\nalso: *size\n", "n", None),
        ("Pong-v0.5:\n  n: 1\n", "Pong-v0.5.n", None),
        ("a: 0\n---\nn: 1\n", "n", None),
        ('{"a": [1, 2e-3],\n\t"b": "\\u00e9"}', "a.0", None),
        ("n: 1\nn: 2\n", "n", "n: 1\nn: 7\n"),
        ("n:\nm: 2\n", "n", "n: 7\nm: 2\n"),
        ("n:\n  - 1\n  - 2\nm: 2\n", "n", "n: 7\nm: 2\n"),
        ("n: |\n  text\n\nm: 2\n", "n", "n: 7\n\nm: 2\n"),
        ("a: &size 1\nn: *size\n", "n", "a: &size 1\nn: 7\n"),
        (SHARED + "own:\n  <<: *base\n", "own.n", SHARED + 'own:\n  <<: *base\n  "n": 7\n'),
        (SHARED + "own: *base\n", "own.n", SHARED + "own: {n: 7, net: {width: 8}}\n"),
    ],
)
def test_only_the_text_of_the_value_changes(text, key, by_hand):
    """Unless the edit by hand is given, it replaces the first 1."""
    assert patched("c.yaml", text, {key: 7}) == (by_hand or text.replace("1", "7", 1))


def test_a_key_below_a_merge_key_leaves_its_source_alone():
    text = patched("c.yaml", SHARED + "own:\n  <<: *base\n", {"own.net.width": 7, "base.n": 2})
    assert yaml.safe_load(text) == {
        "base": {"n": 2, "net": {"width": 8}},
        "own": {"n": 2, "net": {"width": 7}},
    }


@pytest.mark.parametrize("value", [1e-5, "no", "1e3", "a: b #c", "é", "", None, [1, "2"], {"k": 1}])
def test_a_value_is_read_back_as_it_was_set(value):
    text = patched("c.yaml", "a: 1\nb: [1, 2]\n", {"a": value, "b.0": value})
    assert yaml.safe_load(text) == {"a": value, "b": [value, 2]}


@pytest.mark.parametrize(
    ("name", "text", "changes", "cause"),
    [
        ("c.toml", "n = 1", {"n": 7}, "only YAML and JSON"),
        ("c.yaml", "n: 1\n---\nn: 2", {"n": 7}, "is in 2 documents"),
        ("c.yaml", "a: {n: 1}", {"a": 7, "a.n": 7}, "overlaps with a"),
        ("c.yaml", "a: {n: &n 1}\nb: *n", {"a": 7}, "holds &n, which is in use"),
        ("c.yaml", "n:\N{NO-BREAK SPACE}1\nm: 2", {"n": 7}, "no-break space"),
    ],
)
def test_an_edit_with_no_clear_meaning_is_refused(name, text, changes, cause):
    with pytest.raises(ConfigError, match=cause):
        patched(name, text, changes)


def with_config(**section):
    keys = {"space": {"n": [7]}, "baseline": {"n": 7}, "command": "true {config_file}"}
    return experiment_of(config_file={"path": "c.yaml", "set": {"n": "{n}"}, **section}, **keys)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_copy_keeps_the_encoding(encoding, tmp_path):
    text = "# café \N{EN DASH} mine\r\nn: 1\r\n"
    Path("c.yaml").write_bytes(text.encode(encoding))
    write_files(with_config().invocation({"n": 7}, 0, tmp_path / "trial", speed_trial=True))
    assert Path("trial/c.yaml").read_bytes() == text.replace("1", "7").encode(encoding)


def test_a_config_in_another_encoding_is_refused_with_the_cause():
    Path("c.yaml").write_bytes("n: 1\n# café\n".encode("cp1252"))
    with pytest.raises(SpaceError, match=r"c\.yaml, whose line 2 has the byte 0xE9.*as UTF-8"):
        with_config()


def test_placeholders_fill_a_list_and_interpolations_are_left_to_the_script():
    Path("c.yaml").write_text("net: []\nname: x\n")
    experiment = with_config(set={"net": ["{n}", "{n}"], "name": "${env.id}-{n}"})
    copy = experiment.invocation({"n": 7}, 0, Path("/trial"), speed_trial=True).files["c.yaml"]
    assert yaml.safe_load(copy) == {"net": [7, 7], "name": "${env.id}-7"}


def test_the_stored_text_is_not_a_key_of_the_space_file():
    Path("c.yaml").write_text("n: 1")
    with pytest.raises(SpaceError, match=r"config_file\.text is not a key here"):
        with_config(text="n: 2")

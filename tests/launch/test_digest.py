"""A trainer's identity, which decides whether a search may be resumed."""

import argparse
import functools
from pathlib import Path

from autotune.launch import find_trainer


def test_a_trainers_identity_follows_its_code_but_not_its_comments(tmp_path):
    def identity(source):
        Path("train.py").write_text(source)
        return find_trainer("train.py:train", tmp_path).id

    source = "SIZE = 1\ndef train(config, meter): return SIZE\n"
    assert identity(source) == identity(f"# note\n{source}\nif __name__ == '__main__': go()")
    assert identity(source) != identity(source.replace("1", "2"))


def test_a_functions_identity_follows_its_helpers_and_bound_values(tmp_path):
    def identity(helper="1", size=1, bound=1):
        scope = {"__name__": "script"}
        exec(
            f"def helper(): return {helper}\n"
            "def make(size): return lambda extra, config, meter: helper() * size",
            scope,
        )
        return find_trainer(functools.partial(scope["make"](size), bound), tmp_path).id

    assert identity() == identity()
    assert len({identity(), identity(helper="2"), identity(size=2), identity(bound=2)}) == 4


def test_a_functions_identity_follows_the_settings_that_it_reads_from_globals(tmp_path):
    def identity(size=1, env="A", trials=5, log=()):
        arguments = argparse.Namespace(env=env, trials=trials)
        scope = {"__name__": "notebook", "SIZE": size, "args": arguments, "log": list(log)}
        exec("def train(config, meter): log.append((SIZE, args.env))", scope)
        return find_trainer(scope["train"], tmp_path).id

    assert identity() == identity(trials=9) == identity(log=[1])
    assert len({identity(), identity(size=2), identity(env="B")}) == 3

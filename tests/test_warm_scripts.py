"""Exploration forks `python script.py` from a template, and the script cannot tell."""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import CPU_MACHINE, QUICK

from autotune.records import Stage
from autotune.space.load import load_space
from autotune.store import open_journal
from autotune.study.jobs import make_job
from autotune.trial.runner import LocalRunner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

SCRIPT = """
import sys
preloaded = "gymnasium" in sys.modules
import json, os, pickle, time
{prelude}
import gymnasium, helper

class Own: pass

env, x = gymnasium.make("CartPole-v1"), int(sys.argv[1])
env.reset()
world = [__name__, __file__, __spec__, sys.argv[0], sys.path, os.getcwd(), os.environ.get("LABEL")]
world += [type(pickle.loads(pickle.dumps(Own()))) is Own, helper.imports.pop()]
json.dump([preloaded, x, world], open("world.json", "w"))
if x == 0:
    raise ValueError("no zero")
while True:
    time.sleep(0.002)
    if any(env.step(0)[2:4]):
        env.reset()
"""


def explore(values, command=None, prelude="", python=sys.executable, **keys):
    """For each value: the measurement, and what the script saw."""
    Path("code").mkdir()
    Path("code/train.py").write_text(SCRIPT.format(prelude=prelude))
    Path("code/helper.py").write_text("imports = ['anew']")
    keys |= {"space": {"x": [0, 1, 2]}, "baseline": {"x": 1}, "measure": QUICK}
    command = command or [python, "-u", "code/train.py", "{x}"]
    loaded, results = load_space(None, {"command": command, **keys}, CPU_MACHINE), []
    with (
        open_journal(Path("out"), loaded.space, loaded.trainer, 0) as journal,
        closing(LocalRunner(loaded.trainer, (), Path("out"))) as runner,
    ):
        for x in values:
            job = make_job(journal, {"x": x}, Stage.EXPLORE, 0, 0, "trial", speed_trial=True)
            journal.append(measurement := runner.measure(job))
            results.append((measurement, *json.loads(Path("world.json").read_text())))
    return results


def test_a_forked_script_sees_the_world_of_a_fresh_one_and_fails_as_one():
    fresh, *forked, failed = explore([1, 2, 1, 0], environ={"LABEL": "a"})
    assert [(m.ok, m.warm_start, preloaded, x) for m, preloaded, x, _ in (fresh, *forked)] == [
        (True, False, False, 1),
        (True, True, True, 2),
        (True, True, True, 1),
    ]
    assert forked[0][3] == forked[1][3] == fresh[3]
    assert (failed[0].warm_start, failed[0].reason) == (True, "ValueError: no zero")
    assert "-u code/train.py 0  # a template" in Path("out", failed[0].log).read_text()


def test_each_environment_has_its_own_template():
    results = explore([1, 2, 1], environ={"LABEL": "{x}"})
    assert [(m.warm_start, world[6]) for m, *_, world in results] == [(0, "1"), (1, "2"), (1, "1")]


@pytest.mark.parametrize(
    "keys",
    [
        {"command": ["env", sys.executable, "code/train.py", "{x}"]},
        {"command": [sys.executable, "-O", "code/train.py", "{x}"]},
        {"prelude": "os.environ['OMP_NUM_THREADS'] = '3'"},
        {"prelude": "assert not preloaded"},
        # Its own copy of a package that gymnasium imports.
        {"prelude": "m = sys.modules['farama_notifications'] = type(sys)(''); m.notifications={}"},
    ],
)
def test_where_a_fork_could_differ_it_starts_fresh(keys):
    assert [(m.ok, m.warm_start) for m, *_ in explore([1, 2], **keys)] == [(True, False)] * 2

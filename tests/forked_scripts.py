"""Explores a script that records what it sees, to compare a fork with a fresh process."""

import json
import sys
from pathlib import Path

from backend_contract import measuring

from autotune.runner.local.backend import LocalBackend
from autotune.store.run import written_folder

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
    keys |= {"space": {"x": [0, 1, 2]}, "baseline": {"x": 1}}
    command = command or [python, "-u", "code/train.py", "{x}"]
    results = []
    with measuring(LocalBackend(), command=command, **keys) as run:
        for x in values:
            measurement = run({"x": x})
            world = Path("out", written_folder(measurement.log), "world.json")
            results.append((measurement, *json.loads(world.read_text())))
    return results

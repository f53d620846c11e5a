"""The probe on the shapes of PufferLib 3's envs. The library's own build needs the internet."""

from pathlib import Path

import probed

NATIVE = """
import numpy as np

class PufferEnv:
    def send(self, actions):
        self.step(actions)

    def recv(self):
        ended = np.full(4, self.age % 5 == 0)
        return None, np.ones(4), ended, np.zeros(4, bool), [], self.ids, None
"""
# Each half of its agents is returned while the other is stepped.
VECTOR = """
class Multiprocessing:
    def __init__(self, envs):
        self.envs = envs

    def send(self, actions):
        self.envs.reverse()
        self.envs[0].send(actions)

    def recv(self):
        return self.envs[0].recv()
"""


def test_agents_that_are_returned_in_turns_keep_their_own_returns():
    Path("pufferlib").mkdir()
    for name, text in {"__init__": "", "pufferlib": NATIVE, "vector": VECTOR}.items():
        Path("pufferlib", f"{name}.py").write_text(text)
    totals = probed.run_python("""
        from pufferlib.pufferlib import PufferEnv
        from pufferlib.vector import Multiprocessing

        class Game(PufferEnv):
            def __init__(self, first):
                self.age, self.ids = 0, range(first, first + 4)

            def step(self, actions):
                self.age += 1
                return self.recv()[:5]

        envs = Multiprocessing([Game(0), Game(4)])
        for _ in range(20):
            envs.send(None)
            envs.recv()
    """)
    assert (totals.steps, totals.episodes, totals.return_sum) == (80, 16, 80)

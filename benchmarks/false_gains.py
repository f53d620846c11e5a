"""How often a search claims a gain where there is none. Target: at most 5%.

The search, its confirmation and its picks are the real ones. The measurements are simulated, by
the runner that the tests use.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import Simulator, simulate, space_of

SEARCHES = 500
NOISE = 0.1


def main() -> None:
    space = space_of(space={"x": {"min": 1, "max": 30}}, baseline={"x": 1})
    for gain in (1.0, 1.2, 1.5):

        def model(job, gain=gain):
            return 1000 * (gain if job.config["x"] > 25 else 1)

        claims = 0
        for seed in range(SEARCHES):
            with tempfile.TemporaryDirectory() as out:
                outcome = simulate(out, space, Simulator(model, NOISE, seed), seed)
            claims += outcome.best_pick != "baseline"
        print(f"true gain {gain}x: claimed in {claims} of {SEARCHES} searches")


if __name__ == "__main__":
    main()

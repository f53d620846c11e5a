"""How often each kind of search claims a gain where there is none. At most 5% may.

    python benchmarks/false_gains.py [SEARCHES]

The pipeline is the real one, and the trainer is the simulated one of the tests. A run's speed
varies by 10%, and a seed's env steps to the target by 40%. Three rivals are 20% slower than the
baseline, as quick, or twice as quick. Under `verify`, they always take more env steps per second.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulated_learning import TARGET, Behaviour, Learner, search

from autotune.tuning.pipeline import plan_verification

GAINS, NOISE = (0.8, 1.0, 2.0), 0.4
SPACE = {"space": {"kind": list("abcd")}, "baseline": {"kind": "a"}}
TO_TARGET = {"objectives": {"time_to_target_sec": "min"}, "budget": {"time": 300}}
KINDS = {
    "plain": {},
    "--no-verify": {"verify": False},
    "--target-return": {"verify": {"target_return": TARGET}, **TO_TARGET},
    "verify, with a target": {"verify": {"enabled": False, "target_return": TARGET}},
}


def claims(kind: str, gain: float, seed: int) -> bool:
    os.fsync = lambda descriptor: None
    usual = Behaviour(1000, steps=10_000, total_steps=400_000)
    rival = usual._replace(rate=1000 * gain)
    if is_verified := kind.startswith("verify"):
        rival = usual._replace(rate=3000, steps=30_000 / gain)
    learner = Learner(lambda config: usual if config["kind"] == "a" else rival, NOISE, seed)
    with tempfile.TemporaryDirectory() as folder:
        keys = {"folder": folder, "seed": seed, **SPACE, **KINDS[kind]}
        outcome = search(learner, **keys)
        if is_verified:
            outcome = search(learner, **keys, workflow=plan_verification)
    return outcome.best_pick != "baseline"


def main(searches: int = 200) -> None:
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        for kind in KINDS:
            counts = [
                sum(pool.starmap(claims, [(kind, gain, seed) for seed in range(searches)]))
                for gain in GAINS
            ]
            print(f"| {kind} | {' | '.join(f'{n / searches:.1%}' for n in counts)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

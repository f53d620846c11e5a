"""Diagnoses the planted toys. Targets: 95% get the right finding, and 5% false alarms at most.

A diagnosis is right if it has the planted finding and no other, but for those that the cause
brings with it. Toys that only sleep run side by side, so ``busy_machine`` is passed over.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
STAND_IN = HERE.parent / "tests" / "nvml_stand_in.c"
SECONDS, SIDE_BY_SIDE = 8, 5
BOUND = {
    "env": "env_bound",
    "inference": "inference_bound",
    "replay": "replay_bound",
    "learn": "learner_bound",
}


@dataclass(frozen=True)
class Case:
    cause: str
    code: str | None = None
    words: str = ""  # that its message must have
    also: tuple[str, ...] = ()  # findings that may come with it
    gpus: int = 0
    copies: int = 1
    computes: bool = False


PLANTED = [
    *(
        Case(f"{kind}:{phase}", code)
        for kind in ("bound", "actors")
        for phase, code in BOUND.items()
    ),
    *(
        Case(f"decays:{phase}", "slowing_down", f"grows is {phase}", (BOUND.get(phase, ""),))
        for phase in (*BOUND, "other")
    ),
    Case("epsilon", "epsilon_falling"),
    Case("fills_first", "learning_started"),
    Case("leaks", "memory_growth"),
    Case("wanders", "noisy"),
    Case("spins", "too_many_threads", computes=True),
    Case("healthy", "room_for_copies", copies=2),
    Case("shares_a_lock", "no_room_for_copies", copies=2),
    Case("skips_a_gpu", "gpu_unused", "GPU 1", gpus=2),
    Case("bursts", "bursty_gpu", "burst of updates", ("measure_next",), gpus=1),
    Case("too_small_for_a_gpu", "cpu_faster", gpus=1),
    Case("splits_a_small_batch", "extra_gpus_wasted", "3 samples per GPU", gpus=8),
    Case("reserves", "gpu_memory_reserved", "It ran in", gpus=1),
]
HEALTHY = [
    *(Case(f"healthy:{kind}") for kind in ("plain", "rollouts", "evaluating", "one_allocation")),
    Case("healthy:gpu", gpus=1),
    Case("healthy:computing", computes=True),
]


def diagnose(case: Case, variant: int, library: str) -> dict[str, str]:
    fixed = {"cause": case.cause, "variant": variant}
    fixed |= {"num_gpus": case.gpus} if case.gpus > 1 else {}
    with tempfile.TemporaryDirectory() as folder:
        keys = {"trainer": f"{HERE / 'planted.py'}:train", "fixed": fixed}
        Path(folder, "space.json").write_text(json.dumps(keys))
        Path(folder, "count").write_text(str(case.gpus))
        environ = {**os.environ, "LD_LIBRARY_PATH": library, "NVML_STAND_IN": folder}
        environ.pop("CUDA_VISIBLE_DEVICES", None)
        options = ["--time", str(SECONDS), "--copies", str(case.copies), "--out", "out"]
        command = [sys.executable, "-m", "autotune", "diagnose", "space.json", *options]
        subprocess.run(command, cwd=folder, env=environ, capture_output=True, check=True)
        findings = json.loads(Path(folder, "out", "summary.json").read_text())["findings"]
    return {f["code"]: f["message"] for f in findings if f["code"] != "busy_machine"}


def is_right(case: Case, variant: int, library: str) -> bool:
    found = diagnose(case, variant, library)
    has_it = case.code is None or (case.code in found and case.words in found[case.code])
    if not (right := has_it and found.keys() <= {case.code, *case.also}):
        print(f"wrong: {case.cause}, variant {variant}: {found}", flush=True)
    return right


def count_right(cases: list[Case], variants: range, library: str) -> tuple[int, int]:
    runs = [(case, variant, library) for case in cases for variant in variants]
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        results = list(pool.map(lambda run: is_right(*run), (r for r in runs if not r[0].computes)))
    results += [is_right(*run) for run in runs if run[0].computes]
    return sum(results), len(results)


def main() -> None:
    first, each = (int(word) for word in sys.argv[1:] or ("100", "3"))
    with tempfile.TemporaryDirectory() as library:
        built = Path(library, "libnvidia-ml.so.1")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", built, STAND_IN], check=True)
        right, runs = count_right(PLANTED, range(first, first + each), library)
        print(f"planted: {right} of {runs} right ({right / runs:.1%})", flush=True)
        right, runs = count_right(HEALTHY, range(first, first + 3 * each), library)
        print(f"healthy: {runs - right} of {runs} with a false alarm ({1 - right / runs:.1%})")


if __name__ == "__main__":
    main()

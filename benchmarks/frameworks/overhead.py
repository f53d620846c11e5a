"""What the probe costs TensorFlow, JAX, Tensorforce and Acme, and what the profiler adds to it.

Two copies of a trainer do the same steps at once on one core, one of them watched, so that the
machine's noise hits both alike. The cost is the difference in their CPU time. The targets are 3%,
and 5% inside one jit. It takes the interpreters as the Makefile's integration-test names them, and
must run in `python tests/elsewhere.py`, since Reverb listens on every interface.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import autotune.agent
from autotune.agent.profiler import PROFILE_VARIABLE
from autotune.agent.protocol import READINGS_FIFO, TRIAL_VARIABLE, Reading, TrialContext, decode
from autotune.runner.local.launcher import Fifo

HERE = Path(__file__).resolve().parent
SYMPTOMS = HERE.parents[1] / "search_spaces" / "symptoms"
PAIRS = int(os.environ.get("PAIRS", 5))
# It times CartPole's steps from the first number to the second, and runs the rest of its arguments.
TIMED = """
import importlib.util, os, runpy, sys, time
first, last, sys.argv = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
package = "gymnasium" if importlib.util.find_spec("gymnasium") else "gym"
kind = importlib.import_module(package + ".envs.classic_control").CartPoleEnv
step, count = kind.step, 0
def counted(self, action):
    global count, start
    count += 1
    if count == first:
        start = time.process_time()
    if count == last:
        print("\\nCPU seconds:", time.process_time() - start, flush=True)
        os._exit(0)
    return step(self, action)
kind.step = counted
runpy.run_path(sys.argv[0], run_name="__main__") if ".py" in sys.argv[0] else exec(sys.argv[0])
"""
SBX = "import sbx; sbx.DQN('MlpPolicy', 'CartPole-v1', seed=0).learn(10**7)"
SB3 = "from stable_baselines3 import PPO\n"
SB3 += "PPO('MlpPolicy', 'CartPole-v1', n_steps=128, seed=0).learn(10**7)"
GREEDY = ["--learning-starts", 100, "--exploration-steps", 1]
# The variable with the interpreter, the first and last steps that are timed, and the script.
CASES = {
    "graph": ("TENSORFLOW", [1000, 13_000, SYMPTOMS / "tensorflow_dqn.py", *GREEDY]),
    "function": ("TENSORFLOW", [500, 7000, HERE / "function_dqn.py"]),
    "tensorforce": ("TENSORFORCE", [500, 3000, SYMPTOMS / "tensorforce_ppo.py"]),
    "acme": ("ACME", [1200, 3000, SYMPTOMS / "acme_dqn.py"]),
    "sbx": ("JAX", [1000, 7000, SBX]),
    "scan": ("JAX", None),
    "profiler": ("", [512, 4608, SB3]),
}


def pair(name: str, folder: Path) -> float:
    """The share of the watched copy's time that the other does not need."""
    variable, arguments = CASES[name]
    python = os.environ[f"{variable}_PYTHON"] if variable else sys.executable
    words = ["-c", TIMED, *arguments] if arguments else [HERE / "scan_gradient.py"]
    plain = {**os.environ, "NO_GCE_CHECK": "true", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    context = TrialContext(str(folder), 0, speed_trial=True, profile=name == "profiler")
    startup = Path(autotune.agent.__file__).parent / "startup"
    watched = plain | {TRIAL_VARIABLE: context.encode(), "PYTHONPATH": str(startup)}
    if name == "profiler":
        plain, watched = watched, watched | {PROFILE_VARIABLE: "0.00613"}
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    command = [python, *map(str, words)]
    copies = [subprocess.Popen(command, env=environ, **options) for environ in (plain, watched)]
    bare, own = (float(re.findall(r"CPU seconds: (\S+)", c.communicate()[0])[0]) for c in copies)
    return 1 - bare / own


def main() -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name in sys.argv[1:] or CASES:
        costs = []
        for _ in range(PAIRS):
            with (
                tempfile.TemporaryDirectory() as own,
                closing(Fifo(Path(own, READINGS_FIFO))) as fifo,
            ):
                costs.append(pair(name, Path(own)))
                messages = list(map(decode, fifo.read_lines()))
            if not all(isinstance(own, Reading) for own in messages) or not messages[-1].updates:
                sys.exit(f"The probe did not count {name}: {messages[-3:]}")
        spread = f"{min(costs):.1%} to {max(costs):.1%}"
        print(f"{name}: {statistics.median(costs):.1%} ({spread})", flush=True)


if __name__ == "__main__":
    main()

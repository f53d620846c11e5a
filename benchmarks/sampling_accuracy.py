"""How well three ways of sampling find the shares of four lines, against timers around each.

They are autotune's diagnosis, py-spy without pausing, and a thread that reads the main thread's
frame. The thread is the usual way to sample from inside a process, and it must wait for the GIL.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SECONDS = 15
WORK = {
    "pure Python": "squares = sum([n * n for n in range(4000)])",
    "an array copy, with no call": "rows[1:] = rows[:-1]",
    "a torch layer": "y = net(x)",
    "a sleep": "time.sleep(0.0001)",
}
HEAD = f"""\
import collections, sys, threading, time
import numpy as np, torch, autotune
torch.set_num_threads(1)
meter, net, x = autotune.Meter(), torch.nn.Linear(128, 128), torch.ones(256, 128)
rows, seen = np.zeros(400_000), collections.Counter()
def sample(main=threading.get_ident()):
    while not time.sleep(0.00613):
        frame = sys._current_frames()[main]
        while frame.f_back: frame = frame.f_back
        seen[frame.f_lineno] += 1
if "thread" in sys.argv: threading.Thread(target=sample, daemon=True).start()
end = time.monotonic() + {SECONDS} * (2 if "diagnosed" in sys.argv else 1)
while time.monotonic() < end:
    meter.step(1); meter.update(1)
"""
FIRST_LINE = HEAD.count("\n") + 1


def output(folder: Path, *command: object) -> str:
    options = {"cwd": folder, "capture_output": True, "text": True, "check": True}
    return subprocess.run(list(map(str, command)), **options).stdout


def main() -> None:
    timed = "    start = time.perf_counter(); {}; seen[{}] += time.perf_counter() - start\n"
    found: dict[str, Counter[int]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder, python = Path(name), sys.executable
        lines = "".join(timed.format(code, FIRST_LINE + n) for n, code in enumerate(WORK.values()))
        (folder / "timed.py").write_text(f"{HEAD}{lines}print(list(map(list, seen.items())))")
        lines = "".join(f"    {code}\n" for code in WORK.values())
        (folder / "loop.py").write_text(f"{HEAD}{lines}print(list(map(list, seen.items())))")
        found["timers"] = Counter(dict(json.loads(output(folder, python, "timed.py"))))
        diagnose = [python, "-m", "autotune", "diagnose", "--out", "out", "--time", SECONDS]
        output(folder, *diagnose, "--", python, "loop.py", "diagnosed")
        rows = json.loads((folder / "out/summary.json").read_text())["lines"]
        found["autotune"] = Counter({row["line"]: row["share"] for row in rows})
        options = ["--format", "raw", "--idle", "--nonblocking", "--rate", 160, "--output", "spy"]
        output(folder, Path(python).with_name("py-spy"), "record", *options, python, "loop.py")
        found["py-spy"] = Counter()
        for line, count in re.findall(
            r"(?m)^<module> \(loop.py:(\d+)\).* (\d+)$", (folder / "spy").read_text()
        ):
            found["py-spy"][int(line)] += int(count)
        found["a thread"] = Counter(dict(json.loads(output(folder, python, "loop.py", "thread"))))
    for way, counts in found.items():
        own = [counts[FIRST_LINE + index] for index in range(len(WORK))]
        shares = (f"{name} {count / sum(own):.0%}" for name, count in zip(WORK, own, strict=True))
        print(f"{way}: {'; '.join(shares)}")


if __name__ == "__main__":
    main()

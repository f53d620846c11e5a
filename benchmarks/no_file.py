"""What does a search with no space file find in a script, and what does it gain?

    python benchmarks/no_file.py [--time T] [--space FILE] -- COMMAND...

Run it in the script's folder. It searches the bare command, or else the given space file,
for env steps per second. It prints the plan, the share of the time that finding the knobs took, and
the confirmed speed-up. docs/benchmarks.md lists the scripts, which are not part of this repository.
"""

import argparse
import json
import logging
import re
import tempfile
import time
from pathlib import Path

import autotune


class Messages(logging.Handler):
    """Keeps the lines of the plan, and the time at which it came."""

    def __init__(self) -> None:
        super().__init__()
        self.plan: list[str] = []
        self.planned_at: float | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith("The plan"):
            self.planned_at = time.monotonic()
        if re.match(r"The plan|  |Left out|No setting|The best .* range", message):
            self.plan.append(message)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="3m")
    parser.add_argument("--space", type=Path, help="a space file, in place of the command")
    parser.add_argument("command", nargs="*")
    args = parser.parse_args()
    logger, messages = logging.getLogger("autotune"), Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(messages)

    Path("results").mkdir(exist_ok=True)
    out, began = Path(tempfile.mkdtemp(dir="results")), time.monotonic()
    given = {"workdir": str(Path.cwd())} if args.space else {"command": args.command}
    result = autotune.search(args.space, out=out, budget={"time": args.time}, **given)
    # The time bounds the exploration. The confirmation is then finished, however long it takes.
    budget = {"trials": len(result.trials), "time": None}
    result = autotune.search(args.space, out=out, budget=budget, **given)
    seconds = time.monotonic() - began
    summary = json.loads((out / "summary.json").read_text())
    print(*messages.plan, repr(result), sep="\n")
    if messages.planned_at:
        found_sec = messages.planned_at - began
        print(f"Finding the knobs took {found_sec:.0f} s, or {found_sec / seconds:.0%}.")
    interval = summary["picks"].get(summary["best_pick"], {}).get("speedup_interval")
    print(f"Speed-up {result.speedup} {interval}, in {seconds:.0f} s, {len(result.trials)} trials.")


if __name__ == "__main__":
    main()

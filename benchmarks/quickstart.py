"""Times the quickstart as a user runs it. It must give a checked answer within 180 s."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SPACE = Path(__file__).parents[1] / "search_spaces" / "quickstart.yaml"


def main() -> None:
    for seed in sys.argv[1:] or ["0"]:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "autotune", "search", str(SPACE), "--out", out]
            start = time.monotonic()
            done = subprocess.run(
                [*command, "--seed", seed], check=True, capture_output=True, text=True
            )
        print(f"seed {seed}: {time.monotonic() - start:.0f} s, {done.stdout.splitlines()[0]}")


if __name__ == "__main__":
    main()

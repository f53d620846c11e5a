"""Times the quickstart as a user runs it. Target: under 180 s on 2 cores, and 3x confirmed."""

import json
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
            subprocess.run([*command, "--seed", seed], check=True, capture_output=True)
            seconds = time.monotonic() - start
            pick = json.loads(Path(out, "summary.json").read_text())["picks"]["fastest"]
        print(f"seed {seed}: {seconds:.0f} s, {pick['speedup']}x {pick['speedup_interval']}")
        print(f"  {pick['config']}")


if __name__ == "__main__":
    main()

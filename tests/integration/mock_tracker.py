"""Runs train.py alone and as two trials, beside a server that records what it is asked.

`python mock_tracker.py` belongs in a network namespace with only loopback. It writes outcome.json.
"""

import json
import os
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from backend_contract import measuring

from autotune.runner.local.backend import LocalBackend

PORT = 8765  # free, since the namespace is new
SERVER = f"http://127.0.0.1:{PORT}"
requests = []


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        requests.append(f"{self.command} {self.path}")
        self.send_error(401)

    do_POST = do_PUT = do_PATCH = do_HEAD = do_GET

    def log_message(self, *_):
        pass


def alone():
    """The script's first requests. It is ended there, since some libraries retry for minutes."""
    with subprocess.Popen(["python", "train.py"], start_new_session=True) as script:
        deadline = time.monotonic() + 100
        while not requests and script.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
        if script.poll() is None:
            os.killpg(script.pid, signal.SIGKILL)
    return requests.copy()


def in_trials():
    with measuring(LocalBackend(), command=["python", "train.py", "{rate}"]) as run:
        requests.clear()
        trials = [run({}), run({})]
    return {
        "requests": requests,
        "failures": [Path("out", trial.log).read_text() for trial in trials if not trial.ok],
        "forked": [trial.warm_start for trial in trials],
    }


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Refusing)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    outcome = {"alone": alone(), **in_trials()}
    Path("outcome.json").write_text(json.dumps(outcome))

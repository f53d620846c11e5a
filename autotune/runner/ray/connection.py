"""Joins a running Ray cluster, or says why that cannot be done. It never starts one."""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from urllib.parse import urlsplit

from autotune.errors import SpaceError
from autotune.records.text import plain_lines

_PORT_SEC, _JOIN_SEC = 4, 20
_EXAMPLE = "Give the address that `ray start --head` printed, as in 10.0.0.1:6379, or auto."
# Ray retries for many minutes, and cannot be interrupted, so another process tries first.
_TRY = "import signal, sys; signal.alarm(int(sys.argv[2])); import ray; ray.init(sys.argv[1])"


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller's program already has is used, and left open."""
    if not isinstance(address, str):
        raise SpaceError(
            f'ray must be an address, as in "10.0.0.1:6379", or "auto", not {address!r}.'
        )
    address = address.strip()
    if find_spec("ray") is None:
        raise SpaceError("A cluster needs Ray. Install it with: pip install 'rl-autotune[ray]'")
    import ray

    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in ("auto", joined):
            raise SpaceError(
                f"This program is connected to the Ray cluster at {joined}, not {address}. "
                'Give ray="auto", or call ray.shutdown() first.'
            )
        yield
        return
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        _check_port(address)
    _try_joining(address)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        with contextlib.suppress(TypeError, ValueError):  # outside the main thread, Ray sets none
            signal.signal(signal.SIGTERM, handler)
        yield
    finally:
        ray.shutdown()


def _check_port(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:  # given "local", Ray would start a cluster of its own
        raise SpaceError(f"{address!r} is not the address of a Ray cluster. {_EXAMPLE}")
    try:
        socket.create_connection((host, port), _PORT_SEC).close()
    except OSError as error:
        cause = error.strerror or f"no reply within {_PORT_SEC} s"
        raise SpaceError(f"No Ray cluster answers at {address}: {cause}. {_EXAMPLE}") from None


def _try_joining(address: str) -> None:
    command = [sys.executable, "-P", "-c", _TRY, address, str(_JOIN_SEC)]
    tried = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if tried.returncode == -signal.SIGALRM:
        raise SpaceError(
            f"No Ray cluster answered at {address} within {_JOIN_SEC} s. {_EXAMPLE} "
            "Run autotune on one of the cluster's nodes."
        )
    if tried.returncode:
        lines = plain_lines(tried.stderr) or [f"exit status {tried.returncode}"]
        first = max((n for n, line in enumerate(lines) if "Error: " in line), default=-1)
        cause = " ".join(line.strip() for line in lines[first:])
        raise SpaceError(f"The Ray cluster at {address} cannot be joined: {cause}")

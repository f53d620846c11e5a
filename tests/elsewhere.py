"""Other interpreters, and a place for Ray from which no other host can be reached.

`python tests/elsewhere.py COMMAND...` runs a command in that place.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import need

# Runs inside the new namespaces, and starts the command only if loopback is all that is there.
_GATE = """
set -eu
ip link set lo up
hostname localhost
if [ "$(ip -o link show up | wc -l)" -ne 1 ]; then
    echo "this network namespace has more than loopback" >&2
    exit 1
fi
exec "$@"
"""
_RAY_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address by a route to the outside
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # it reports once even when disabled
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}
_UNSET = ("RAY_ADDRESS", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def interpreter(variable, holding):
    return os.environ.get(variable) or unavailable(f"set {variable} to a Python with {holding}")


def loopback_only():
    """Words to put before a command. Where it cannot be confined, the test does not run."""
    need("ip")
    as_root = [] if os.geteuid() == 0 else ["--user", "--map-root-user"]
    words = [need("unshare"), *as_root, "--net", "--uts", "sh", "-c", _GATE, "gate"]
    attempt = subprocess.run([*words, sys.executable, "-c", ""], capture_output=True, text=True)
    if attempt.returncode:
        unavailable(f"no network namespace with only loopback can be made: {attempt.stderr}")
    return words


def offline_ray(home):
    """As ``loopback_only``, with the settings that keep Ray from even addressing other hosts."""
    # Without this file in its home, Ray asks the clouds' metadata services where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    unset = [word for name in _UNSET for word in ("-u", name)]
    settings = [f"{name}={value}" for name, value in {**_RAY_SETTINGS, "HOME": home}.items()]
    return [*loopback_only(), "env", *unset, *settings]


def is_offline():
    """Whether this process is in the place that ``offline_ray`` makes."""
    up = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    has_settings = _RAY_SETTINGS.items() <= os.environ.items() and not set(_UNSET) & set(os.environ)
    return up == ["lo"] and has_settings and (Path.home() / "ray_bootstrap_config.yaml").exists()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        try:
            words = offline_ray(Path(home))
        except pytest.skip.Exception as refusal:
            sys.exit(refusal.msg)
        # Short, since the paths of Ray's sockets begin with it.
        sys.exit(subprocess.run([*words, f"RAY_TMPDIR={home}", *sys.argv[1:]]).returncode)

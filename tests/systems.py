"""Makes a process see the system as an ordinary user does, or as one in a strict container."""

import contextlib
import ctypes
import errno
import multiprocessing
import os
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
# On x86_64 and on aarch64.
_NUMBERS = {"unshare": (272, 97), "mount": (165, 40), "seccomp": (317, 277), "landlock": (444, 444)}
# Docker's default profile forbids the first two.
FORBIDDEN = {
    "root": (),
    "user": (),
    "container": ("unshare", "mount"),
    "no_seccomp": ("unshare", "mount", "seccomp"),
    "python_guard": ("unshare", "mount", "seccomp", "landlock"),
}


def become(system):
    """Programs that root starts after this have no privilege, unless the system is "root"."""
    if system != "root" and os.geteuid() == 0 and _LIBC.unshare(0x10000000) == 0:
        maps = {"setgroups": "deny", "uid_map": "1000 0 1", "gid_map": "1000 0 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    if FORBIDDEN[system]:
        _forbid(FORBIDDEN[system])


def has_landlock():
    """In a version that guards against truncation too."""
    return _LIBC.syscall(444, None, 0, 1) >= 3


def _forbid(names):
    program = [(0x20, 0, 0, 0)]
    for name in names:
        number = _NUMBERS[name][os.uname().machine == "aarch64"]
        program += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    program.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *own) for own in program))
    assert _LIBC.prctl(38, 1, 0, 0, 0) == 0
    assert _LIBC.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


@contextlib.contextmanager
def on(system):
    """Gives a function that calls another in a process on that system."""
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork, become, (system,)) as pool:
        yield lambda function, *args, **keys: pool.submit(function, *args, **keys).result()

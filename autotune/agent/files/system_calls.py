"""Linux's system calls that change a file by its path, and a seccomp filter that reports them."""

from __future__ import annotations

import errno
import os
from typing import NamedTuple

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class SystemCall(NamedTuple):
    numbers: tuple[int, int | None]  # on x86_64 and on aarch64
    # For each path: the index of the argument with its folder's descriptor, if any, and its own.
    paths: tuple[tuple[int | None, int], ...]
    follows_links: bool
    flags: int | None = None  # the index of the flags of an open, which may be only for reading


_PLAIN, _AT = ((None, 0),), ((0, 1),)
CALLS = {
    "open": SystemCall((2, None), _PLAIN, True, flags=1),
    "openat": SystemCall((257, 56), _AT, True, flags=2),
    "creat": SystemCall((85, None), _PLAIN, True),
    "truncate": SystemCall((76, 45), _PLAIN, True),
    "chmod": SystemCall((90, None), _PLAIN, True),
    "fchmodat": SystemCall((268, 53), _AT, True),
    "fchmodat2": SystemCall((452, 452), _AT, True),
    "chown": SystemCall((92, None), _PLAIN, True),
    "lchown": SystemCall((94, None), _PLAIN, False),
    "fchownat": SystemCall((260, 54), _AT, True),
    "utime": SystemCall((132, None), _PLAIN, True),
    "utimes": SystemCall((235, None), _PLAIN, True),
    "utimensat": SystemCall((280, 88), _AT, True),
    "setxattr": SystemCall((188, 5), _PLAIN, True),
    "removexattr": SystemCall((197, 14), _PLAIN, True),
    "mkdir": SystemCall((83, None), _PLAIN, False),
    "mkdirat": SystemCall((258, 34), _AT, False),
    "mknod": SystemCall((133, None), _PLAIN, False),
    "mknodat": SystemCall((259, 33), _AT, False),
    "rmdir": SystemCall((84, None), _PLAIN, False),
    "unlink": SystemCall((87, None), _PLAIN, False),
    "unlinkat": SystemCall((263, 35), _AT, False),
    "symlink": SystemCall((88, None), ((None, 1),), False),
    "symlinkat": SystemCall((266, 36), ((1, 2),), False),
    "link": SystemCall((86, None), ((None, 0), (None, 1)), True),
    "linkat": SystemCall((265, 37), ((0, 1), (2, 3)), True),
    "rename": SystemCall((82, None), ((None, 0), (None, 1)), False),
    "renameat": SystemCall((264, 38), ((0, 1), (2, 3)), False),
    "renameat2": SystemCall((316, 276), ((0, 1), (2, 3)), False),
}
# A filter cannot read openat2's flags. It is said not to exist, and its callers then use openat.
_OTHER_NUMBERS = {"seccomp": (317, 277), "openat2": (437, 437)}
_PROCESSORS = ("x86_64", "aarch64")

# The instructions of classic BPF, and the verdicts of seccomp.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER_OFFSET, _ARGUMENTS_OFFSET = 0, 16


def number_of(name: str) -> int | None:
    """Raises OSError on a processor whose numbers are not listed here."""
    processor = os.uname().machine
    if processor not in _PROCESSORS:
        raise OSError(errno.ENOSYS, f"the system calls of {processor} are not known")
    return (_OTHER_NUMBERS.get(name) or CALLS[name].numbers)[_PROCESSORS.index(processor)]


def filter_program() -> list[tuple[int, int, int, int]]:
    """Each instruction has its code, how many to skip if it is true and if false, and a value."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    branches = {"openat2": [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)]}
    for name, call in CALLS.items():
        branches[name] = [notify]
        if call.flags is not None:
            load_flags = (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * call.flags)
            branches[name] = [load_flags, (_IF_ANY_BIT, 0, 1, WRITE_FLAGS), notify, allow]
    program = [(_LOAD, 0, 0, _NUMBER_OFFSET)]
    for name, branch in branches.items():
        number = number_of(name)
        if number is not None:
            program += [(_IF_EQUAL, 0, len(branch), number), *branch]
    return [*program, allow]

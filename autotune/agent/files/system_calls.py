"""Linux's system calls that change a file by its path, and a seccomp filter that reports them."""

from __future__ import annotations

import errno
import os
from typing import NamedTuple

from .rule import CHANGE, CREATE, REMOVE, WRITE, WRITE_FLAGS

RENAME, LINK = "rename", "link"  # these calls have two paths


class SystemCall(NamedTuple):
    numbers: tuple[int, int | None]  # on x86_64 and on aarch64
    action: str
    # For each path: the index of the argument with its folder's descriptor, and that of the path.
    # With no path, the call changes the file that the descriptor is of.
    paths: tuple[tuple[int | None, int | None], ...]
    follows_links: bool = False
    flags: int | None = None  # the index of the argument with an open's flags, or with AT_ flags


_PLAIN, _AT, _OPEN_FILE = ((None, 0),), ((0, 1),), ((0, None),)
_TWO_PLAIN, _TWO_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))
CALLS = {
    "open": SystemCall((2, None), WRITE, _PLAIN, flags=1),
    "openat": SystemCall((257, 56), WRITE, _AT, flags=2),
    "creat": SystemCall((85, None), WRITE, _PLAIN),
    "truncate": SystemCall((76, 45), CHANGE, _PLAIN, True),
    "chmod": SystemCall((90, None), CHANGE, _PLAIN, True),
    "fchmod": SystemCall((91, 52), CHANGE, _OPEN_FILE),
    "fchmodat": SystemCall((268, 53), CHANGE, _AT, True),
    "fchmodat2": SystemCall((452, 452), CHANGE, _AT, True, flags=3),
    "chown": SystemCall((92, None), CHANGE, _PLAIN, True),
    "fchown": SystemCall((93, 55), CHANGE, _OPEN_FILE),
    "lchown": SystemCall((94, None), CHANGE, _PLAIN),
    "fchownat": SystemCall((260, 54), CHANGE, _AT, True, flags=4),
    "utime": SystemCall((132, None), CHANGE, _PLAIN, True),
    "utimes": SystemCall((235, None), CHANGE, _PLAIN, True),
    "utimensat": SystemCall((280, 88), CHANGE, _AT, True, flags=3),
    "setxattr": SystemCall((188, 5), CHANGE, _PLAIN, True),
    "lsetxattr": SystemCall((189, 6), CHANGE, _PLAIN),
    "fsetxattr": SystemCall((190, 7), CHANGE, _OPEN_FILE),
    "removexattr": SystemCall((197, 14), CHANGE, _PLAIN, True),
    "lremovexattr": SystemCall((198, 15), CHANGE, _PLAIN),
    "fremovexattr": SystemCall((199, 16), CHANGE, _OPEN_FILE),
    "mkdir": SystemCall((83, None), CREATE, _PLAIN),
    "mkdirat": SystemCall((258, 34), CREATE, _AT),
    "mknod": SystemCall((133, None), CREATE, _PLAIN),
    "mknodat": SystemCall((259, 33), CREATE, _AT),
    "symlink": SystemCall((88, None), CREATE, ((None, 1),)),
    "symlinkat": SystemCall((266, 36), CREATE, ((1, 2),)),
    "rmdir": SystemCall((84, None), REMOVE, _PLAIN),
    "unlink": SystemCall((87, None), REMOVE, _PLAIN),
    "unlinkat": SystemCall((263, 35), REMOVE, _AT),
    "link": SystemCall((86, None), LINK, _TWO_PLAIN),
    "linkat": SystemCall((265, 37), LINK, _TWO_AT),
    "rename": SystemCall((82, None), RENAME, _TWO_PLAIN),
    "renameat": SystemCall((264, 38), RENAME, _TWO_AT),
    "renameat2": SystemCall((316, 276), RENAME, _TWO_AT),
}
# A filter cannot see what these are asked to do. They are said not to exist, as on an older
# kernel, and their callers then use the calls above.
_HIDDEN = {"openat2": (437, 437), "io_uring_setup": (425, 425)}
_OTHER_NUMBERS = {"seccomp": (317, 277), **_HIDDEN}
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
    branches = {name: [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)] for name in _HIDDEN}
    for name, call in CALLS.items():
        branches[name] = [notify]
        if call.action == WRITE and call.flags is not None:
            load_flags = (_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * call.flags)
            branches[name] = [load_flags, (_IF_ANY_BIT, 0, 1, WRITE_FLAGS), notify, allow]
    program = [(_LOAD, 0, 0, _NUMBER_OFFSET)]
    for name, branch in branches.items():
        number = number_of(name)
        if number is not None:
            program += [(_IF_EQUAL, 0, len(branch), number), *branch]
    return [*program, allow]

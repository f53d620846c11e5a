"""Moves the calling process, and all that it starts, into a run's view of the files.

The process must have one thread. It is a child of the reaper or of a fork server.
"""

from __future__ import annotations

import array
import ctypes
import errno
import functools
import os
import socket
import struct
from typing import NamedTuple

from .view import (
    CHANGE,
    CREATE,
    KERNEL_FOLDERS,
    LANDLOCK,
    REMOVE,
    SECCOMP,
    WRITE,
    WRITE_FLAGS,
    FileView,
)

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1
# SPEC_ALLOW keeps older kernels from turning on CPU mitigations that would slow the trainer.
_SECCOMP_FLAGS = 0x4 | 0x8  # SPEC_ALLOW and NEW_LISTENER
_WAIT_KILLABLE = 0x20  # from Linux 5.19: no signal interrupts a call that the tuner is looking at

# Landlock's system calls have the same numbers on every processor.
_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446
_LANDLOCK_PATH_BENEATH = 1
# Every right that changes a file. Truncation is the newest of them, from Linux 6.2.
_LANDLOCK_WRITES = 0x7FF2


def enter(view: FileView) -> None:
    """Raises OSError if the system does not allow it."""
    if view.overlays:
        _mount_overlays(view)
    if view.guard == SECCOMP:
        _report_writes_to(view.guard_socket)
    elif view.guard == LANDLOCK:
        _forbid_writes_outside([*view.private, *KERNEL_FOLDERS])
    os.chdir(view.workdir)  # the old working directory lies underneath the overlay


def _mount_overlays(view: FileView) -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:  # in a user namespace, root would lose its rights to other users' files
        _call("unshare", _CLONE_NEWNS)
        options = "redirect_dir=on"
    else:
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        options = "userxattr"
    _mount("none", "/", None, _MS_REC | _MS_SLAVE)  # so that no mount reaches the user's view

    # Folders are named by descriptors, which outlast a mount over them and need no escaping.
    folders = [
        *(real for real, _ in view.binds),
        *(up for layers in view.overlays for up in layers),
    ]
    opened = {folder: os.open(folder, os.O_PATH) for folder in folders}
    names = {folder: f"/proc/self/fd/{descriptor}" for folder, descriptor in opened.items()}
    # Without `volatile`, the end of each run waits for the whole disk to be synced.
    volatile = "" if view.syncs else ",volatile"
    for lower, upper, work in view.overlays:
        layers = f"lowerdir={names[lower]},upperdir={names[upper]},workdir={names[work]}"
        _mount("overlay", lower, "overlay", 0, f"{layers},{options}{volatile}")
    for real, seen in view.binds:
        _mount(names[real], seen, None, _MS_BIND)
    for descriptor in opened.values():
        os.close(descriptor)


def _report_writes_to(path: str) -> None:
    """From now on, each system call that changes a file waits for the tuner's answer."""
    instructions = filter_program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    with socket.socket(socket.AF_UNIX) as tuner:
        tuner.connect(path)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        seccomp = number_of("seccomp")
        install = functools.partial(_call, "syscall", seccomp, _SECCOMP_SET_MODE_FILTER)
        try:
            listener = install(_SECCOMP_FLAGS | _WAIT_KILLABLE, program)
        except OSError:
            listener = install(_SECCOMP_FLAGS, program)
        tuner.sendmsg(
            [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))]
        )
        os.close(listener)


def _forbid_writes_outside(folders: list[str]) -> None:
    handled = struct.pack("Q", _LANDLOCK_WRITES)
    rules = _call("syscall", _LANDLOCK_CREATE, handled, len(handled), 0)
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        allowed = struct.pack("=Qi", _LANDLOCK_WRITES, descriptor)
        _call("syscall", _LANDLOCK_ADD_RULE, rules, _LANDLOCK_PATH_BENEATH, allowed, 0)
        os.close(descriptor)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    os.close(rules)


def _mount(source: str, target: str, kind: str | None, flags: int, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, kind and kind.encode(), flags, options.encode())


def _call(function: str, *arguments: object) -> int:
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*values)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function} failed: {os.strerror(number)}")
    return result


# Linux's system calls that change a file by its path, and a seccomp filter that reports them.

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

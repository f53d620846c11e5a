"""Moves the calling process, and all that it starts, into a run's view of the files.

The process must have one thread. It is a child of the reaper or of a fork server.
"""

from __future__ import annotations

import array
import ctypes
import functools
import os
import socket
import struct

from . import system_calls
from .rule import KERNEL_FOLDERS
from .view import LANDLOCK, SECCOMP, FileView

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
    instructions = system_calls.filter_program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    with socket.socket(socket.AF_UNIX) as tuner:
        tuner.connect(path)
        _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        seccomp = system_calls.number_of("seccomp")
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

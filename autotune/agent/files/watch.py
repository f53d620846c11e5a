"""Logs each file that a Python process reads, changes or creates, once, through an audit hook.

Where the tuner cannot watch system calls, the hook also applies the rule for writes.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import json
import os
import site
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from .view import (
    CHANGE,
    CREATE,
    LANDLOCK,
    PYTHON,
    REMOVE,
    SECCOMP,
    VIEW_VARIABLE,
    FileView,
    WriteRule,
    is_within,
)

READ, CHANGED, CREATED = "read", "changed", "created"
# A trainer that reads a data set of a million files must not be slowed by logging them all.
_MAX_FILES_OF_A_KIND = 5_000
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
# For each event that changes files: the indices of each path and of its folder's descriptor.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.remove": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "os.truncate": ((0, None),),
    "shutil.rmtree": ((0, None),),
    "sqlite3.connect": ((0, None),),
}
_EVENTS = frozenset(["open", "import", "ctypes.dlopen", "shutil.copyfile", *_CHANGES])
# The events that the rule is applied to, with their action and the index of a folder's descriptor.
_GUARDED: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys(("os.remove", "os.rmdir"), (REMOVE, 1)),
    **dict.fromkeys(("os.truncate", "os.setxattr", "os.removexattr"), (CHANGE, None)),
    **dict.fromkeys(("os.chown", "os.utime"), (CHANGE, 3)),
    "shutil.rmtree": (REMOVE, None),  # on macOS, its calls' descriptors cannot be followed
    "os.chmod": (CHANGE, 2),
    "os.mkdir": (CREATE, 2),
    **dict.fromkeys(("open", "os.rename", "os.link", "os.symlink", "sqlite3.connect"), ("", None)),
}


class _Log:
    def __init__(self, view: FileView) -> None:
        self._path = view.log
        libraries = [os.path.dirname(os.__file__), site.getusersitepackages()]
        libraries += getattr(site, "getsitepackages", list)()  # old virtualenvs lack it
        folders = ["/dev", "/proc", "/sys", *view.ignored, *libraries]
        self._ignored = tuple(folder + os.sep for folder in folders)
        self._copies = tuple(view.copies.values())  # they lie in a folder that is ignored
        self._seen: dict[bool, set[str]] = {False: set(), True: set()}  # by whether it is written
        self._being_copied: Any = None

    def event(self, name: str, arguments: tuple[Any, ...]) -> None:
        if name == "open":
            path, _, flags = arguments
            # A script that saves a copy of the project with each run has not loaded those files.
            if path is not self._being_copied:
                self.add(path, is_written=bool(flags & _WRITE_FLAGS))
        elif name == "shutil.copyfile":
            self._being_copied = os.fspath(arguments[0])
        elif name in _CHANGES:
            for path, folder in _CHANGES[name]:
                is_plain = folder is None or arguments[folder] in (None, -1)
                if is_plain and arguments[path] not in ("", ":memory:"):
                    self.add(arguments[path], is_written=True)
        else:  # a compiled module or library, which is loaded without being opened from Python
            self.add(arguments[name == "import"], is_written=False)

    def add(self, given: Any, is_written: bool) -> None:
        if not isinstance(given, (str, bytes, os.PathLike)):
            return
        path, seen = os.path.abspath(os.fsdecode(given)), self._seen[is_written]
        if path in seen or (path.startswith(self._ignored) and not path.startswith(self._copies)):
            return
        if len(seen) >= _MAX_FILES_OF_A_KIND and not path.endswith((".py", ".pyc")):
            return
        exists = os.path.exists(path)
        # Python looks for a module's bytecode first, so a missing file of that kind names it too.
        if is_written or exists or path.endswith(".pyc"):
            seen.add(path)
            kind = (CHANGED if exists else CREATED) if is_written else READ
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(descriptor, json.dumps([kind, path]).encode() + b"\n")
            finally:
                os.close(descriptor)


def _apply_rule(rule: WriteRule, name: str, arguments: tuple[Any, ...]) -> None:
    def path(index: int, folder: int | None = None) -> str:
        given, start = arguments[index], None if folder is None else arguments[folder]
        if isinstance(given, int):
            return f"/dev/fd/{given}"
        base = os.getcwd() if start is None or start < 0 else f"/dev/fd/{start}"
        return os.path.join(base, os.fsdecode(given))

    action, folder = _GUARDED[name]
    if action:
        rule.check(action, path(0, folder), follows_links=action == CHANGE)
    elif name == "open":
        if not isinstance(arguments[0], int):
            rule.check_open(path(0), arguments[2])
    elif name == "os.rename":
        rule.check_rename(path(0, 2), path(1, 3))
    elif name == "os.symlink":
        rule.check(CREATE, path(1, 2))
    elif name == "os.link":
        rule.check(CHANGE, path(0, 2), follows_links=True)
        rule.check(CREATE, path(1, 3))
    elif (database := os.fsdecode(arguments[0])) not in ("", ":memory:"):
        file = database[len("file:") :].partition("?")[0] if database.startswith("file:") else None
        rule.check_open(os.path.abspath(file or database), os.O_RDWR | os.O_CREAT)


_log: _Log | None = None
_rule: WriteRule | None = None
_is_hooked = False


def start() -> None:
    """Takes up the view that the environment names. A fork server's child calls it again."""
    view = FileView.read(os.environ[VIEW_VARIABLE])
    _start_redirecting(view)
    _watch(view)


@contextlib.contextmanager
def guarding() -> Iterator[None]:
    """Keeps the Python code that this process runs meanwhile from changing an existing file."""
    import tempfile  # a trial does not need it

    with tempfile.TemporaryDirectory() as folder:
        _watch(FileView(folder, guard=PYTHON, guard_log=f"{folder}/log"))
        try:
            yield
        finally:
            _watch(FileView(folder))


def _watch(view: FileView) -> None:
    global _log, _rule, _is_hooked
    _log = _Log(view) if view.log else None
    _rule = WriteRule(view) if view.guard in (LANDLOCK, PYTHON) else None
    if (_log or _rule) and not _is_hooked:
        _is_hooked = True
        sys.addaudithook(_on_event)


def _on_event(name: str, arguments: tuple[Any, ...]) -> None:
    if name in _EVENTS and _log and not _thread.sees_real_files:
        # An error here would abort the script's own call. The log is gone once the run has ended.
        with contextlib.suppress(Exception):
            _log.event(name, arguments)
    if _rule and name in _GUARDED and not _thread.sees_real_files:
        if name == "shutil.rmtree":  # it is raised before any path is led to the copy
            arguments = (_redirected(arguments[0]),)
        _thread.sees_real_files = True
        try:
            _apply_rule(_rule, name, arguments)
        finally:
            _thread.sees_real_files = False


def attach_torch(serialization: ModuleType) -> None:
    """``torch.save`` writes from C++, which raises no audit event and is not redirected."""
    real_save = serialization.save

    @functools.wraps(real_save)
    def save(obj: Any, f: Any, *arguments: Any, **keywords: Any) -> Any:
        f = _redirected(f)
        if isinstance(f, (str, bytes, os.PathLike)):
            _on_event("open", (f, "wb", os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        return real_save(obj, f, *arguments, **keywords)

    serialization.save = save  # type: ignore[attr-defined]


# Makes Python's file functions work in an isolated run as they do in the project itself.
# A private copy lies at another path, so absolute paths into the project are led to the copy. An
# ordinary user's overlay cannot rename a folder of the project, so such a folder is copied instead.
# And a signal may interrupt a call while it waits for the guard, so such a call is made again.

_ONE_PATH = (
    *("access", "chdir", "chmod", "chown", "listdir", "listxattr", "mkdir", "open", "readlink"),
    *("remove", "rmdir", "scandir", "setxattr", "stat", "truncate", "unlink", "utime"),
)
_TWO_PATHS = ("link", "rename", "replace", "symlink")
_CHANGING = ("chmod", "chown", "mkdir", "remove", "rmdir", "truncate", "unlink", "utime")
_PATH_KEYWORDS = ("file", "path", "src", "dst")

_view: FileView | None = None


class _Thread(threading.local):
    sees_real_files = False  # while autotune's own code handles a file


_thread = _Thread()


class _Replacement:
    """Stands in for a built-in function: it binds no ``self``, and is pickled by its name."""

    def __init__(self, module: Any, name: str, call: Callable[..., Any]) -> None:
        self._real, self._call, self._name = getattr(module, name), call, name
        functools.update_wrapper(self, self._real)
        self.__module__ = module.__name__
        for name in ("supports_dir_fd", "supports_fd", "supports_follow_symlinks"):
            if self._real in getattr(os, name):
                getattr(os, name).add(self)
        setattr(module, self._name, self)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        while True:
            with contextlib.suppress(InterruptedError):
                return self._call(self._real, *arguments, **keywords)

    def __reduce__(self) -> str:
        return self._name


def _start_redirecting(view: FileView) -> None:
    global _view
    if view.copies and not isinstance(os.lstat, _Replacement):
        for name in filter(functools.partial(hasattr, os), (*_ONE_PATH, *_TWO_PATHS)):
            _Replacement(os, name, functools.partial(_call_in_copy, 1 + (name in _TWO_PATHS)))
        _Replacement(os, "lstat", _lstat)
        builtins.open = _Replacement(io, "open", functools.partial(_call_in_copy, 1))
    for name in (*_CHANGING, *_TWO_PATHS) if view.guard == SECCOMP or view.overlays else ():
        if not isinstance(getattr(os, name), _Replacement):
            call = _rename if name in ("rename", "replace") else functools.partial(_call_in_copy, 0)
            _Replacement(os, name, call)
    _view = view
    sys.path[:] = map(_redirected, sys.path)  # an editable install names the project itself


def _redirected(path: Any) -> Any:
    """Anything that is not an absolute path into the project is returned as it is."""
    is_path = isinstance(path, (str, bytes, os.PathLike))
    if _view is None or not _view.copies or not is_path or _thread.sees_real_files:
        return path
    text = os.fsdecode(path)
    _thread.sees_real_files = True
    try:
        moved = _view.in_copy_by_links(text)
    finally:
        _thread.sees_real_files = False
    if moved == text:
        return path
    return os.fsencode(moved) if isinstance(path, bytes) else moved


def attach_sqlite(sqlite: ModuleType) -> None:
    """SQLite opens its file from C, and first resolves any link to it by itself."""
    connect = sqlite.connect

    @functools.wraps(connect)
    def connect_in_copy(database: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(database, str) and database.startswith("file:/"):
            database = "file:" + _redirected(os.sep + database[len("file:") :].lstrip(os.sep))
        return connect(_redirected(database), *arguments, **keywords)

    sqlite.connect = connect_in_copy  # type: ignore[attr-defined]


def _call_in_copy(paths: int, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    named = {name: _redirected(keywords[name]) for name in _PATH_KEYWORDS if name in keywords}
    return call(*map(_redirected, arguments[:paths]), *arguments[paths:], **{**keywords, **named})


def _lstat(lstat: Callable[..., os.stat_result], /, path: Any, **keywords: Any) -> os.stat_result:
    """The copy of a large file or folder is a link to it, which must not show to the script."""
    result = lstat(_redirected(path), **keywords)
    if stat.S_ISLNK(result.st_mode) and _view is not None and not _thread.sees_real_files:
        target = os.fsdecode(os.readlink(path, **keywords))
        in_copy = os.path.abspath(os.fsdecode(_redirected(path)))
        # The user's own links lead into the copy, or else to a path of another name.
        is_ours = is_within(target, _view.copies) or in_copy.endswith(target)
        if is_ours and os.path.isabs(target) and not is_within(target, [_view.copies_folder]):
            return lstat(target) if is_within(in_copy, [_view.copies_folder]) else result
    return result


def _rename(rename: Callable[..., None], /, src: Any, dst: Any, **keywords: Any) -> None:
    try:
        rename(src, dst, **keywords)
    except OSError as error:
        is_overlaid = _view and is_within(os.path.realpath(src), (at[0] for at in _view.overlays))
        if error.errno != errno.EXDEV or keywords or not (is_overlaid and os.path.isdir(src)):
            raise
        import shutil

        shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(src)

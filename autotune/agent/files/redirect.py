"""Makes Python's file functions work in an isolated run as they do in the project itself.

A private copy lies at another path, so absolute paths into the project are led to the copy. An
ordinary user's overlay cannot rename a folder of the project, so such a folder is copied instead.
And a signal may interrupt a call while it waits for the guard, so such a call is made again.
"""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import io
import os
import stat
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .view import SECCOMP, FileView, is_within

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


thread = _Thread()


class _Replacement:
    """Stands in for a built-in function: it binds no ``self``, and is pickled by its name."""

    def __init__(self, module: Any, name: str, call: Callable[..., Any]) -> None:
        self._own, self._call, self._name = getattr(module, name), call, name
        functools.update_wrapper(self, self._own)
        self.__module__ = module.__name__
        for name in ("supports_dir_fd", "supports_fd", "supports_follow_symlinks"):
            if self._own in getattr(os, name):
                getattr(os, name).add(self)
        setattr(module, self._name, self)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        while True:
            with contextlib.suppress(InterruptedError):
                return self._call(self._own, *arguments, **keywords)

    def __reduce__(self) -> str:
        return self._name


def start(view: FileView) -> None:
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
    sys.path[:] = map(redirected, sys.path)  # an editable install names the project itself


def redirected(path: Any) -> Any:
    """Anything that is not an absolute path into the project is returned as it is."""
    is_path = isinstance(path, (str, bytes, os.PathLike))
    if _view is None or not _view.copies or not is_path or thread.sees_real_files:
        return path
    text = os.fsdecode(path)
    thread.sees_real_files = True
    try:
        moved = _view.in_copy_by_links(text)
    finally:
        thread.sees_real_files = False
    if moved == text:
        return path
    return os.fsencode(moved) if isinstance(path, bytes) else moved


def attach(sqlite: ModuleType) -> None:
    """SQLite opens its file from C, and first resolves any link to it by itself."""
    connect = sqlite.connect

    @functools.wraps(connect)
    def connect_in_copy(database: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(database, str) and database.startswith("file:/"):
            database = "file:" + redirected(os.sep + database[len("file:") :].lstrip(os.sep))
        return connect(redirected(database), *arguments, **keywords)

    sqlite.connect = connect_in_copy  # type: ignore[attr-defined]


def _call_in_copy(paths: int, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    named = {name: redirected(keywords[name]) for name in _PATH_KEYWORDS if name in keywords}
    return call(*map(redirected, arguments[:paths]), *arguments[paths:], **{**keywords, **named})


def _lstat(lstat: Callable[..., os.stat_result], /, path: Any, **keywords: Any) -> os.stat_result:
    """The copy of a large file or folder is a link to it, which must not show to the script."""
    result = lstat(redirected(path), **keywords)
    if stat.S_ISLNK(result.st_mode) and _view is not None and not thread.sees_real_files:
        target = os.fsdecode(os.readlink(path, **keywords))
        in_copy = os.path.abspath(os.fsdecode(redirected(path)))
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

"""Makes Python's file functions work in an isolated run as they do in the project itself.

A private copy lies at another path, so absolute paths into the project are led to the copy. An
ordinary user's overlay cannot rename a folder of the project, so such a folder is copied instead.
"""

from __future__ import annotations

import builtins
import errno
import functools
import io
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from .view import FileView

_ONE_PATH = (
    *("access", "chdir", "chmod", "chown", "listdir", "listxattr", "mkdir", "open", "readlink"),
    *("remove", "rmdir", "scandir", "setxattr", "stat", "truncate", "unlink", "utime"),
)
_TWO_PATHS = ("link", "rename", "replace", "symlink")
_PATH_KEYWORDS = ("file", "path", "src", "dst")

_view: FileView | None = None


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
    if view.overlays and os.geteuid() != 0 and not isinstance(os.rename, _Replacement):
        _Replacement(os, "rename", _rename)
        _Replacement(os, "replace", _rename)
    _view = view
    sys.path[:] = map(redirected, sys.path)  # an editable install names the project itself


def redirected(path: Any) -> Any:
    """Anything that is not an absolute path into the project is returned as it is."""
    if _view is None or not _view.copies or not isinstance(path, (str, bytes, os.PathLike)):
        return path
    text = os.fsdecode(path)
    moved = _view.in_copy(text)
    if moved == text:
        return path
    return os.fsencode(moved) if isinstance(path, bytes) else moved


def _call_in_copy(paths: int, own: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    named = {name: redirected(keywords[name]) for name in _PATH_KEYWORDS if name in keywords}
    return own(*map(redirected, arguments[:paths]), *arguments[paths:], **{**keywords, **named})


def _lstat(own: Callable[..., os.stat_result], /, path: Any, **keywords: Any) -> os.stat_result:
    """A large file's copy is a link to the original, which must not show to the script."""
    result = own(redirected(path), **keywords)
    if stat.S_ISLNK(result.st_mode):
        target = os.readlink(path, **keywords)
        if redirected(target) is not target:  # the user's own links lead into the copy
            return own(target)
    return result


def _rename(own: Callable[..., None], /, src: Any, dst: Any, **keywords: Any) -> None:
    try:
        own(src, dst, **keywords)
    except OSError as error:
        if error.errno != errno.EXDEV or keywords or not os.path.isdir(src):
            raise
        import shutil

        shutil.copytree(src, dst, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(src)

"""Digests of the files that a trainer has loaded, by which a later edit is noticed.

Run folders store these, so a change in how one is computed would keep old folders from resuming.
"""

import ast
import contextlib
import functools
import hashlib
import os
import re
import stat
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from autotune.records import TrainerCode
from autotune.targets.digest import module_digest, text_digest

# Of a larger file, which is data, only the size and the first and last bytes are compared.
_WHOLE_FILE_BYTES = 2**20
_SHELL_SUFFIXES = (".sh", ".bash")
_OWN_PACKAGE = Path(__file__).parents[1]


def is_installed(file: str) -> bool:
    """True for a file of Python, of an installed package or of autotune: none is the user's."""
    path = Path(os.path.abspath(file))
    places = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), _OWN_PACKAGE)
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_package or any(path.is_relative_to(str(place)) for place in places)


def is_command(code: TrainerCode) -> bool:
    return not (code.function or code.pickled)


def digest_of(path: str, is_command: bool) -> str | None:
    """None if there is no such file. Python's comments and layout make no difference."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _digest(path, is_command, version)
    except OSError:
        return None


def changed_files(digests: Mapping[str, str], workdir: str, is_command: bool) -> list[str]:
    now = {name: digest_of(os.path.join(workdir, name), is_command) for name in digests}
    return [name for name in digests if now[name] != digests[name]]


def shell_scripts(words: Iterable[str], workdir: str) -> list[str]:
    """The scripts that a command's words name, and those that they name in turn.

    A shell does not say what it loads, as Python does.
    """
    found: list[str] = []
    pending = [(word, workdir) for word in words]
    while pending:
        word, beside = pending.pop()
        # A script often names another as $(dirname "$0")/other.sh.
        for path in (os.path.join(workdir, word), f"{beside}/{word}"):
            path = os.path.normpath(path)
            if path not in found and not is_installed(path) and (text := _shell_text(path)):
                found.append(path)
                pending += [(own, os.path.dirname(path)) for own in re.findall(r"[\w./-]+", text)]
    return found


def _shell_text(path: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, errors="replace") as file:
                text = file.read(_WHOLE_FILE_BYTES)
            if path.endswith(_SHELL_SUFFIXES) or re.match(r"#!.*sh\b", text):
                return text
    return ""


@functools.lru_cache(maxsize=2**14)
def _digest(path: str, is_command: bool, version: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        raw = file.read(_WHOLE_FILE_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _WHOLE_FILE_BYTES, len(raw)))
        raw += file.read()
    if path.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            tree = ast.parse(raw)
            if is_command:
                return text_digest([ast.unparse(tree)])
            return module_digest(_WithoutSearch().visit(tree))
    return hashlib.sha256(b"%d %b" % (size, raw)).hexdigest()[:16]


class _WithoutSearch(ast.NodeTransformer):
    """A function's module may also hold the call that searches it, whose budget may be edited."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, keywords = ast.unparse(node.func), {keyword.arg for keyword in node.keywords}
        if name == "autotune.search" or (name == "search" and "space" in keywords):
            return ast.Constant(None)
        return self.generic_visit(node)

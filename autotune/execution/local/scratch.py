"""Removes what a run has left in the scratch folder."""

import contextlib
import os
import shutil
import stat
from pathlib import Path


def remove_tree(path: str | Path) -> None:
    """Also takes a file or a link, and folders without permissions, as an overlay leaves one."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(OSError):
            os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)
        for name in os.listdir(path):
            remove_tree(os.path.join(path, name))
        os.rmdir(path)

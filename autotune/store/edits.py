"""Refuses to resume a folder if a file that its trainer loaded, or a value it captured, differs."""

from pathlib import Path

from autotune.errors import ResumeError
from autotune.store.run import Header, Run

_NAMES_SHOWN = 5


def refuse_edits(stored: Run, new: Header) -> None:
    if stored.header.trainer.name != new.trainer.name:  # which says more than any of its files
        return
    edits = [f"the file {name}" for name in stored.changed_files(Path(new.absolute_workdir or ""))]
    before, now = stored.header.captured, new.captured
    if before is not None and now is not None and stored.header.trainer == new.trainer:
        # A module's attribute is listed only while it differs from the module's source.
        names = [*now, *(name for name in before if "." in name and name not in now)]
        edits += [f"the value of {name}" for name in names if before.get(name) != now.get(name)]
    if edits:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the code of {new.trainer.name}, or a value that "
            f"it reads, has changed ({', '.join(edits[:_NAMES_SHOWN])}). Its measurements would "
            "not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )

"""Refuses to resume a folder if a file that its trainer loaded, or a value it captured, differs."""

from pathlib import Path

from autotune.errors import ResumeError
from autotune.store.run import Header, Run
from autotune.targets.captured import EVERYTHING

_NAMES_SHOWN = 5


def refuse_edits(stored: Run, new: Header, least_format: int) -> None:
    """``least_format`` is as in ``TrainerCode``."""
    if stored.header.trainer.name != new.trainer.name:  # which says more than any of its files
        return
    edits = [f"the file {name}" for name in stored.changed_files(Path(new.absolute_workdir or ""))]
    before, now = stored.header.captured, new.captured
    if before is not None and now is not None and stored.header.trainer == new.trainer:
        # A module's attribute is listed only while it differs from the module's source.
        names = [*now, *(name for name in before if "." in name and name not in now)]
        changed = [name for name in names if before.get(name) != now.get(name)]
        edits += [f"the value of {name}" for name in changed if name != EVERYTHING]
        if not edits and EVERYTHING in changed and EVERYTHING in before:
            edits = ["a constant, an inner function or a part of a value"]
    if edits:
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the code of {new.trainer.name}, or a value that "
            f"it reads, has changed ({', '.join(edits[:_NAMES_SHOWN])}). Its measurements would "
            "not compare. Undo the change, or start a new folder with --out (out= in Python)."
        )
    # The digests tell their format, since the header's is raised whenever a folder is resumed.
    if least_format > (1 if before is None else 3 if EVERYTHING in before else 2):
        raise ResumeError(
            f"{stored.folder} cannot be resumed: the release that wrote it did not record all the "
            f"constants and values of {new.trainer.name}, so its measurements may be of another "
            "function. autotune.load still reads it. Start a new folder with out=."
        )

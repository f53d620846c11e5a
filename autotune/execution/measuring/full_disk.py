"""Recognises a run that failed because a disk was full, which says nothing about its config."""

import re

from autotune.records import Measurement

# Many libraries hide the system's own words for it.
FULL_DISK = re.compile(
    r"no space left on device|dis[kc] quota exceeded|\b(ENOSPC|EDQUOT)\b|errno[ =:]+(28|122)\b"
    r"|disk (is |was )?full"  # sqlite, among others
    r"|PytorchStreamWriter failed writing|unexpected pos \d+ vs \d+|iostream error"  # torch.save
    r"|\d+ requested and \d+ written|not enough (free |disk )*space"  # numpy
    r"|No usable temporary directory",
    re.IGNORECASE,
)


def met_full_disk(run: Measurement) -> bool:
    return not run.ok and bool(FULL_DISK.search(run.reason))

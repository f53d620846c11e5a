"""A full disk is told from a fault of the config, whatever words a library has for it."""

import pytest

from autotune.records.measurements import Failure, Status
from autotune.runner.local.trial_process import explain_exit, explain_stall

TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>']


@pytest.mark.parametrize(
    "last_lines",
    [
        ["OSError: [Errno 28] No space left on device"],
        ["OSError: [Errno 122] Disk quota exceeded: 'model.zip'"],
        ["OSError: 4000000 requested and 1020 written"],
        ["RuntimeError: [enforce fail at inline_container.cc:659] . unexpected pos 704 vs 598"],
        ["sqlite3.OperationalError: database or disk is full"],
        ["ResourceExhaustedError: ckpt.data; No space left on device"],
        ["OSError: [Errno 28] No space left on device", *TRACEBACK, "EOFError"],
    ],
)
def test_a_full_disk_is_named_in_the_reason(last_lines):
    output = [*TRACEBACK, *last_lines]
    crash, hang = explain_exit(1, output), explain_stall(Failure(Status.TIMED_OUT, "hung"), output)
    assert (crash.status, hang.status) == (Status.CRASHED, Status.TIMED_OUT)
    assert crash.reason.startswith("a disk was full")
    assert hang.reason.startswith("a disk was full")


def test_code_that_only_mentions_a_full_disk_is_not_taken_for_one():
    output = [*TRACEBACK, "    if error.errno != errno.ENOSPC: raise", "ValueError: bad shape"]
    assert explain_exit(1, output).reason == "ValueError: bad shape"

"""The status and the reason that a trainer's last output gives."""

import pytest

from autotune.runner.local.trial_process import explain_exit

FRAMES = ["Traceback (most recent call last):", '  File "train.py", line 3, in <module>', "    f()"]


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (["RuntimeError: The simulation failed:", "CUDA error: out of memory"], "out_of_memory"),
        (["XlaRuntimeError: INTERNAL: ", "", "  RESOURCE_EXHAUSTED: 8 GiB"], "out_of_memory"),
        (["ValueError: bad shape", "If you run out of memory, lower the batch."], "crashed"),
        (["ValueError: bad shape", "Closing process 7 with signal SIGKILL"], "crashed"),
    ],
)
def test_memory_that_ran_out_is_seen_in_any_line_of_the_error(message, status):
    failure = explain_exit(1, [*FRAMES, *message])
    assert failure.status == status
    assert failure.reason.startswith(message[0].strip())
    assert (message[-1].strip() in failure.reason) == (status == "out_of_memory")

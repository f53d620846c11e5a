"""Turns a trainer's exit status and last output into a status and a one-line reason."""

import re
import signal

from autotune.records import Failure, Status

MAX_REASON_CHARS = 300

# A failed allocation has no exception type of its own in torch on the CPU, in XLA or in C++.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|can(no|')t allocate memory|not enough memory|bad_alloc"
    r"|RESOURCE_EXHAUSTED|ResourceExhausted|_ALLOC_FAILED",
    re.IGNORECASE,
)


def explain_exit(code: int, output: list[str]) -> Failure:
    """For a process that ended by itself with ``code``: not 0, and negative for a signal."""
    if code == -signal.SIGKILL:
        reason = "killed by SIGKILL, which usually means the kernel's out-of-memory killer"
        return Failure(Status.OUT_OF_MEMORY, reason)
    if code < 0:
        reason = f"killed by {_signal_name(-code)}"
        if abort := next((line for line in output if "what():" in line), None):
            reason += f": {abort.partition('what():')[2].strip()}"
    elif exception := _last_exception(output):
        reason = exception
        if reason.startswith("EOFError: EOF when reading a line"):
            reason += " (it asked for input, and trials have none)"
    else:
        reason = f"exited with status {code}" + (f": {output[-1].strip()}" if output else "")
    status = Status.OUT_OF_MEMORY if _OUT_OF_MEMORY.search(reason) else Status.CRASHED
    if len(reason) > MAX_REASON_CHARS:
        reason = reason[: MAX_REASON_CHARS - 3] + "..."
    return Failure(status, reason)


def _last_exception(output: list[str]) -> str | None:
    """The line that ends the last traceback: the first after its frames that is not indented."""
    frames = [index for index, line in enumerate(output) if line.startswith('  File "')]
    after = output[frames[-1] :] if frames else []
    return next((line for line in after if not line.startswith(" ")), None)


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"

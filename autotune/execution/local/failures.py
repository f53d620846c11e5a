"""Turns a trainer's exit status and last output into a status and a one-line reason."""

import re
import signal
from itertools import takewhile

from autotune.execution.measuring.full_disk import FULL_DISK
from autotune.records import Failure, Status

MAX_REASON_CHARS = 400
# A failed write is often followed by other errors, so this many last lines are searched for it.
_LAST_LINES = 100

# A failed allocation has no exception type of its own in torch on the CPU, in XLA or in C++.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|can(no|')t allocate memory|not enough memory|bad_alloc"
    r"|RESOURCE_EXHAUSTED|ResourceExhausted|_ALLOC_FAILED|signal SIGKILL",
    re.IGNORECASE,
)
# An error's message may go on for this many lines. Where it ends cannot be seen.
_MESSAGE_LINES = 20
_ADVICE = re.compile(r"\b(if|may|might|could)\b.*memory|SIGKILL", re.IGNORECASE)  # not a cause


def explain_exit(code: int, output: list[str]) -> Failure:
    """``code`` is the nonzero status of a process that ended by itself, negative for a signal."""
    if code - 128 in (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT):  # as a shell passes it on
        code = 128 - code
    exception = _last_exception(output) if code > 0 else None
    if code == -signal.SIGKILL:
        reason = "killed by SIGKILL, which usually means that the kernel ran out of memory"
    elif code < 0:
        reason = f"killed by {_signal_name(-code)}"
        if abort := next((line for line in output if "what():" in line), None):
            reason += f": {abort.partition('what():')[2].strip()}"
    elif exception and exception.startswith("SystemExit: "):
        words = exception.removeprefix("SystemExit: ")
        reason = f"exited with status {code}" + ("" if words == str(code) else f": {words}")
    elif exception and code == 1:
        reason = exception
        if reason.startswith("EOFError: EOF when reading a line"):
            reason += " (it asked for input, and trials have none)"
        elif "relative import with no known parent" in reason:
            reason += " (name it as a module: package.module:train, or python -m package.module)"
    else:
        reason = f"exited with status {code}" + (f": {output[-1].strip()}" if output else "")
    return _failure(Status.CRASHED, reason, output)


def explain_stall(stall: Failure, output: list[str]) -> Failure:
    """A trainer most often stalls because one of its threads or workers has died."""
    if exception := _last_exception(output):
        return _failure(stall.status, f"{stall.reason}; its last error: {exception}", output)
    return _failure(stall.status, stall.reason, output) if _disk_error(output) else stall


def _disk_error(output: list[str]) -> str | None:
    """The last words that show a full disk. A traceback's indented lines only quote code."""
    lines = (line for line in reversed(output[-_LAST_LINES:]) if not line.startswith("    "))
    return next((match[0] for match in map(FULL_DISK.search, lines) if match), None)


def _failure(status: Status, reason: str, output: list[str]) -> Failure:
    if FULL_DISK.search(reason):  # TensorFlow calls this an exhausted resource too
        reason = f"a disk was full: {reason}"
    elif _OUT_OF_MEMORY.search(reason):
        status = Status.OUT_OF_MEMORY
    elif words := _disk_error(output):
        reason = f"a disk was full ({words}), and then: {reason}"
    if len(reason) > MAX_REASON_CHARS:
        reason = reason[: MAX_REASON_CHARS - 3] + "..."
    return Failure(status, reason)


def _last_exception(output: list[str]) -> str | None:
    """The line that ends the last traceback: the first after its frames that is not indented."""
    exceptions, in_frames = [], False
    lines = [re.sub(r"^\[rank\d+\]: ?", "", line) for line in output]
    for at, line in enumerate(lines):
        if in_frames and line and not line.startswith(" "):
            exceptions.append(at)
        in_frames = line.startswith('  File "') or (in_frames and line.startswith(" "))
    # torchrun's exception says only that a rank failed, and the rank's own says why.
    causes = [at for at in exceptions if "ChildFailedError" not in lines[at]]
    last = next(reversed(causes or exceptions), None)
    return None if last is None else _with_memory_error(lines[last], lines[last + 1 :])


def _with_memory_error(first: str, rest: list[str]) -> str:
    """Adds the later line of the error's message that says that memory ran out, if there is one."""
    message = takewhile(lambda line: not line.startswith("Traceback"), rest[:_MESSAGE_LINES])
    causes = (line for line in message if _OUT_OF_MEMORY.search(line) and not _ADVICE.search(line))
    if _OUT_OF_MEMORY.search(first) or (cause := next(causes, None)) is None:
        return first
    return f"{first[: MAX_REASON_CHARS // 2].rstrip()} {cause.strip()}"


def _signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({signal.strsignal(number)})"
    except ValueError:
        return f"signal {number}"

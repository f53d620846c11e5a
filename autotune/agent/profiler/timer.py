"""A timer that signals the main thread, so that it samples its own stack.

A sampling thread would have to wait for the GIL, and so would see mostly the calls that release it.
``signal.setitimer`` is not used, since scripts need SIGALRM for their own timeouts, and since that
timer would outlive an exec and kill the new program.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

from . import NO_TIMER_VARIABLE

SIGNAL = signal.SIGURG  # ignored by default, so a late one does no harm
_CLOCK_MONOTONIC, _SIGEV_THREAD_ID = 1, 4


class _Event(ctypes.Structure):
    """Linux's struct sigevent."""

    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_int * 11),
    )


def _pause(pause: Callable[[], None] = signal.pause) -> None:
    """Any handled signal ends ``signal.pause``, and a launcher may exit when that returns."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGNAL])
    try:
        pause()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def start(interval_sec: float, handler: Callable[[int, FrameType | None], None]) -> bool:
    """Call it in the main thread. Returns False where there are no such timers, as on macOS."""
    signal.signal(SIGNAL, handler)
    signal.siginterrupt(SIGNAL, False)  # a library's read or write must not fail with EINTR
    signal.pause = _pause
    if sys.platform != "linux" or NO_TIMER_VARIABLE in os.environ:
        return False
    library = ctypes.CDLL(None)
    if not hasattr(library, "timer_create"):  # before glibc 2.34
        library = ctypes.CDLL("librt.so.1")
    event = _Event(None, SIGNAL, _SIGEV_THREAD_ID, threading.get_native_id())
    timer = ctypes.c_void_p()
    if library.timer_create(_CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)):
        return False
    period = divmod(round(interval_sec * 1e9), 10**9)
    return not library.timer_settime(timer, 0, (ctypes.c_long * 4)(*period, *period), None)

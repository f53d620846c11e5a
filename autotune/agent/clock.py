"""A monotonic clock that all processes of a machine share."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable

shared_time: Callable[[], float] = time.monotonic
if sys.version_info < (3, 10) and hasattr(time, "CLOCK_UPTIME_RAW"):
    # On macOS, these Pythons start time.monotonic anew in each process. Later ones read this clock.
    shared_time = functools.partial(time.clock_gettime, time.CLOCK_UPTIME_RAW)

"""Keeps the tuner's own linear algebra on one thread.

Its matrices are tiny, and idle workers of a thread pool would spin into the next trial.
"""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    limiter: AbstractContextManager[object] = _thread_pools().limit(limits=1)
    return limiter

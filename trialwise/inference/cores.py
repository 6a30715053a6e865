"""How many cores this process may use."""

import functools
import os
from typing import Any

from threadpoolctl import ThreadpoolController

_thread_pools = functools.cache(ThreadpoolController)


def available_cores() -> int:
    """On a cluster a job is often confined to a few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> Any:
    """A context. Our matrices are small, and idle BLAS threads spin on the cores that other work needs."""
    return _thread_pools().limit(limits=1, user_api="blas")

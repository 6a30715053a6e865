"""How many cores this process may use."""

import os


def available_cores() -> int:
    """On a cluster a job is often confined to a few of the machine's cores."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

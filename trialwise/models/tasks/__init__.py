"""Tasks for simulated agents: what the world shows, and how it answers."""

import pkgutil
from typing import Any

from trialwise.models.registry import TASKS
from trialwise.models.tasks.bandits import Bandit, blocks, constant, cosine, from_trials, pairs, points, wandering
from trialwise.models.tasks.base import Task

__all__ = ["Bandit", "Task", "blocks", "constant", "cosine", "from_trials", "pairs", "points", "wandering", *TASKS]


def __getattr__(name: str) -> Any:
    if name not in TASKS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"trialwise.models.{TASKS[name]}")

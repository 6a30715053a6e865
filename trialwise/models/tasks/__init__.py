"""Tasks for simulated agents: what the world shows, and how it answers."""

from trialwise.models.tasks.bandits import Bandit, blocks, constant, cosine, from_trials, points, wandering
from trialwise.models.tasks.base import Task

__all__ = ["Bandit", "Task", "blocks", "constant", "cosine", "from_trials", "points", "wandering"]

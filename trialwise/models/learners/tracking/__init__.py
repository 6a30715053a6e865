"""Learners that track a changing quantity, whatever was chosen."""

MODELS: dict[str, str] = {}
TASKS: dict[str, str] = {}

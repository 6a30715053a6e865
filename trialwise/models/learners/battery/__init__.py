"""Learners of the field's standard tasks, each with its task and its check."""

MODELS: dict[str, str] = {}
TASKS: dict[str, str] = {}

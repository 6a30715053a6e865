"""Decisions with no learning."""

MODELS: dict[str, str] = {}
TASKS: dict[str, str] = {}

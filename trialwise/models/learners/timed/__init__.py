"""Models of choices and times with no learner."""

MODELS: dict[str, str] = {}
TASKS: dict[str, str] = {}

"""Models of choices and times with no learner."""

MODELS: dict[str, str] = {"ddm": "learners.timed.ddm:PlainDiffusion"}
TASKS: dict[str, str] = {}

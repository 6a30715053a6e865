"""Learners of the field's standard tasks, each with its task and its check."""

MODELS: dict[str, str] = {
    "two-step": "learners.battery.two_step:TwoStep",
    "go-no-go": "learners.battery.go_no_go:GoNoGo",
    "working-memory": "learners.battery.working_memory:WorkingMemory",
    "pvl-delta": "learners.battery.iowa:PVLDelta",
    "pvl-decay": "learners.battery.iowa:PVLDecay",
    "orl": "learners.battery.iowa:OutcomeRepresentation",
}
TASKS: dict[str, str] = {
    "two_step": "learners.battery.two_step_task:two_step",
    "go_no_go": "learners.battery.go_no_go_task:go_no_go",
    "working_memory": "learners.battery.working_memory_task:working_memory",
    "iowa": "learners.battery.iowa_task:iowa",
}

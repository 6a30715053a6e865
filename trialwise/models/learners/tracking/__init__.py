"""Learners that track a changing quantity, whatever was chosen."""

MODELS = {
    "hgf": "learners.tracking.hgf:HGF",
    "hgf-continuous": "learners.tracking.hgf:ContinuousHGF",
    "volatile-kalman": "learners.tracking.volatile_kalman:VolatileKalman",
    "volatile-kalman-continuous": "learners.tracking.volatile_kalman:ContinuousVolatileKalman",
    "change-point": "learners.tracking.change_point:ChangePoint",
}
TASKS = {
    "volatile": "learners.tracking.tasks:volatile",
    "helicopter": "learners.tracking.tasks:helicopter",
    "conditioning": "learners.tracking.tasks:conditioning",
}

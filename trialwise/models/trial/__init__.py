"""One trial of a learner, its responses and a task, as a step for the compiler."""

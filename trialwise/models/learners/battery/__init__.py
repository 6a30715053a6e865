"""Learners of the field's standard tasks, each with its task and its check."""

"""Learners that track a changing quantity, whatever was chosen."""

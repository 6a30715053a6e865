"""Learners that hold a probability distribution."""

"""Learners that move values by a delta rule."""

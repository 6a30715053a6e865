"""Maxima and modes."""

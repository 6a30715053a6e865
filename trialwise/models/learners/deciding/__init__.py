"""Decisions with no learning."""

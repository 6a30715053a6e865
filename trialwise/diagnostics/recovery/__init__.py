"""Simulation studies of a design."""

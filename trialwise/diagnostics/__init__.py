"""Comparison, checks, plots and the report."""

"""Findings, methods, figures and the page."""

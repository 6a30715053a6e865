"""Passes over discrete chains."""

"""The Fit, its tables and its files."""

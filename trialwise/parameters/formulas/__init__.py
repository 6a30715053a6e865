"""From a formula and a table to columns and groups."""

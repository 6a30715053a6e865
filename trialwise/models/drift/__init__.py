"""Parameters that take a random walk."""

"""Whether one fit can be trusted."""

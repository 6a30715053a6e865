"""The built-in agents, one file a model."""

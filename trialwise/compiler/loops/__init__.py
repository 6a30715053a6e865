"""The loops that run a step over trials, forwards or with its gradient."""

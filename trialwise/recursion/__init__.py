"""From one step of a recursion to a compiled loop with its gradient. Knows no particular model."""

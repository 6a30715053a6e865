"""From one step of a recursion to a compiled loop with its gradient. It knows no model."""

"""The hand-written recursions of chains and linear systems, and what runs them."""

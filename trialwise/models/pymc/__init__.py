"""A model's compiled likelihood inside PyMC."""

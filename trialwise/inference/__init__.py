"""Ways of fitting a model, and the Fit that they return."""

"""Ways of fitting a model."""

"""A trial's step run over a table: the likelihood, latents, particle filter and simulator."""

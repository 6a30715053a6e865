"""All that is derived from an agent's one step: its likelihood, latents, particle filter and simulator."""

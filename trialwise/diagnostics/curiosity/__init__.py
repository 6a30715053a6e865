"""The analyses of decoded curiosity."""

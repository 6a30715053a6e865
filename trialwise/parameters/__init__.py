"""Priors, links, formulas, and the design with its hierarchical prior. It knows no particular model."""

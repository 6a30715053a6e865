"""iFEP, the self-organising particle filter."""

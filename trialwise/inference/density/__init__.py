"""The log posterior, its peaks, and the coordinates in which it is sampled."""

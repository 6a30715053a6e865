"""What is asked of a fit: comparison, checks, recovery and the tests of curiosity."""

"""Sequential Monte Carlo with tempering."""

"""Does a measured signal follow a latent?"""

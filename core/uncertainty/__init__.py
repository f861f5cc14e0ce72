"""What is known of θ, as a Gaussian or as draws, and so of any function of it."""

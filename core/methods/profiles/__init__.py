"""Likelihood profiles (Venzon and Moolgavkar, 1988), and the intervals that follow from them."""

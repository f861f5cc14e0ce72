"""Methods on the exact likelihood of the linear-Gaussian form."""

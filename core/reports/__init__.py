"""What is said of a model with values: scores, residual tests, plots and warnings."""

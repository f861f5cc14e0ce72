"""Models given as a graph of equations: a user's own, or those that another family writes."""

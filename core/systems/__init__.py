"""Models with values: linear systems, their responses and their margins."""

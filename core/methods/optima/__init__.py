"""The search for every optimum of a likelihood or a posterior, beyond the one nearest its start."""

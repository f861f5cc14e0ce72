"""Markov chain Monte Carlo: samplers that know a model only by its log density."""

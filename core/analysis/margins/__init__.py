"""Stability margins of a feedback loop, with their uncertainty."""

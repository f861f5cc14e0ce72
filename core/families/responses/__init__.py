"""Continuous models fitted to measured frequency responses."""

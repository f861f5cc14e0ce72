"""Measured records, and their clocks."""

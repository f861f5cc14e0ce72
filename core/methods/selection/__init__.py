"""Choosing a structure from the data: a model's orders and delays, or with `auto` all of it."""

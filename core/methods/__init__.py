"""Methods. Each works on a form, and never asks which family it came from."""

"""Kernels, code generation, random numbers and the optimiser. They know of no model or job."""

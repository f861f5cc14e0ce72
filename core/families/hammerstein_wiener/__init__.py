"""A linear system between static nonlinearities, compiled as a graph."""

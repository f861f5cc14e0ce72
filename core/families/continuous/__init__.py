"""Linear models in continuous time: process models, transfer functions and state space."""

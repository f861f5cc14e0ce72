"""The one optimiser: damped Newton steps within constraints, for any `Objective`."""

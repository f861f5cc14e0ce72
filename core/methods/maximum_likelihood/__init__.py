"""Point estimates by the one optimiser: prediction error, exact maximum likelihood and EM."""

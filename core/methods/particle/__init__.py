"""Methods on the nonlinear form: particle filtering, smoothing and EM."""

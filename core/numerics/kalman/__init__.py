"""Kalman filtering and smoothing of [x[t+1]; y[t]] = G[t] x[t] + drive[t] + ω[t]."""

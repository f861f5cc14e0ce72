"""The linear-Gaussian form: [x[t+1]; y[t]] = G[t] x[t] + drive[t] + ω[t], with ω[t] ~ N(0, Π[t]).

`kalman` holds kernels on plain arrays, and `smoother` and `forecast` put them together for one
experiment. `form` is what a family implements to get exact likelihoods, scores and states.
"""

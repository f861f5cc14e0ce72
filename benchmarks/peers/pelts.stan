// Lotka and Volterra's equations, with the priors and the solver's tolerances of posteriordb's model.
functions {
  vector rates(real t, vector x, real alpha, real beta, real gamma, real delta) {
    return [(alpha - beta * x[2]) * x[1], (delta * x[1] - gamma) * x[2]]';
  }
}
data {
  int N;
  array[N] real t;
  vector[N] hare;
  vector[N] lynx;
}
parameters {
  real<lower=0> alpha, beta, gamma, delta, u0, v0, s1, s2;
}
model {
  array[N] vector[2] x;
  x[1] = [u0, v0]';
  x[2:] = ode_rk45_tol(rates, x[1], t[1], t[2:], 1e-5, 1e-3, 500, alpha, beta, gamma, delta);
  [alpha, gamma] ~ normal(1, 0.5);
  [beta, delta] ~ normal(0.05, 0.05);
  [u0, v0] ~ lognormal(log(10), 1);
  [s1, s2] ~ lognormal(-1, 1);
  hare ~ lognormal(log(x[:, 1]), s1);
  lynx ~ lognormal(log(x[:, 2]), s2);
}

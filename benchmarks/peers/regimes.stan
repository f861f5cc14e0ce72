// A hidden Markov chain of two regimes, with the priors of posteriordb's hmm_example. Stan's own
// hmm_marginal has hand-written gradients, which a forward loop in the model would not.
data {
  int N;
  vector[N] y;
}
parameters {
  real<lower=0, upper=1> p11, p22;
  real<lower=0> mu1, mu2;
}
model {
  matrix[2, N] logs = -0.5 * square(append_row(y' - mu1, y' - mu2));
  mu1 ~ normal(3, 1);
  mu2 ~ normal(10, 1);
  target += hmm_marginal(logs, [[p11, 1 - p11], [1 - p22, p22]], [0.5, 0.5]');
}

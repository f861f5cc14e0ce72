"""A y = Σ (B/F) u(t - nk) + (C/D) e."""

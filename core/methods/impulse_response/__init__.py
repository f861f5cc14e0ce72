"""An impulse response, regularised by a kernel that the marginal likelihood tunes."""

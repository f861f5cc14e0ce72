"""Kernel-regularised impulse responses by impulseest, whose code needs a NumPy before 2.3."""

import common

import numpy as np
from scipy.signal import lfilter

CASES, ROWS, TAPS = 5, 1000, 100


def record(seed, case):
    """Return u, y and the true taps of a random plant of order 4 with poles within 0.95, so that
    the peer's default of 100 taps is enough. The input is white, and the noise a tenth of the
    signal."""
    rng = np.random.default_rng([seed, case])
    upper = rng.uniform(0.5, 0.95, 2) * np.exp(1j * rng.uniform(0, np.pi, 2))
    plant = np.r_[0, rng.standard_normal(4)], np.poly([*upper, *upper.conj()]).real
    u = rng.standard_normal(ROWS + 300)
    y = lfilter(*plant, u)[300:]
    return u[300:], y + rng.normal(0, 0.1 * y.std(), ROWS), lfilter(*plant, np.eye(1, ROWS)[0])


def error(taps, truth):
    """Return the size of the error as a share of that of the truth."""
    padded = np.pad(np.ravel(taps), (0, len(truth) - np.size(taps)))
    return float(np.linalg.norm(padded - truth) / np.linalg.norm(truth))


def run_impulseest(*kernels):
    from impulseest import impulseest

    for kernel in kernels or ("DC", "TC", "DI"):
        for case in range(CASES):
            u, y, truth = record(common.SEED, case)
            spent, taps = common.once(impulseest, u, y, TAPS, kernel)
            fields = {"kernel": kernel, "cpu_s": spent["cpu"], "error": error(taps, truth)}
            common.emit("impulses", "impulseest", ["impulseest", "numpy"], case=case, **fields)


if __name__ == "__main__":
    common.main(run_impulseest)

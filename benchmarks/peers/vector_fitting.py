"""Rational fits to the response S (lines, n, n) at the frequencies w in an NPZ file."""

import common

import numpy as np


def run_skrf(path, poles, together=0):
    """With its defaults, on each channel alone or on all `together` with common poles."""
    import skrf
    from skrf.vectorFitting import VectorFitting

    with np.load(path) as stored:
        hertz, S = stored["w"] / (2 * np.pi), stored["S"]
    frequency = skrf.Frequency.from_f(hertz, unit="Hz")
    parts = [S] if together else [S[:, i, j].copy() for i, j in np.ndindex(S.shape[1:])]
    networks = [skrf.Network(frequency=frequency, s=part) for part in parts]

    def fit(_):
        fits = [VectorFitting(network) for network in networks]
        for one in fits:
            one.vector_fit(n_poles_real=poles % 2, n_poles_cmplx=poles // 2)
        return fits

    info, runs = common.repeat(fit, warm=False)
    errors = [
        float(np.linalg.norm(one.get_model_response(i, j, hertz) - H) / np.linalg.norm(H))
        for one in runs[0][1]
        for i, j in np.ndindex(one.network.s.shape[1:])
        for H in [one.network.s[:, i, j]]
    ]
    common.emit("response", "scikit-rf", ["scikit-rf"], errors=errors, **info)


if __name__ == "__main__":
    common.main(run_skrf)

"""How often 95% intervals cover for random nonlinear plants that have no process noise.

Equations: a mass on a hardening spring, as differential equations, from 100 to 300 rows.
Hammerstein-Wiener: a dead zone, a resonance and a saturation, from 500 rows. The noise is 3% to 30%
of the signal. Every fit counts.
"""

import harness
import numpy as np
from scipy.signal import lfilter

from tests.equations import models
from tests.hammerstein_wiener import systems as blocks
from tests.intervals import coverage, named, noise

SAMPLE_TIME, SUBSTEPS = 0.25, 8


def swing(u, w, c, h):
    """Return the position under a held force, by the classical Runge-Kutta rule in small steps."""

    def rate(z, force):
        return complex(z.imag, force - w * z.real - c * z.imag - h * z.real**3)

    z, dt, x = 0j, SAMPLE_TIME / SUBSTEPS, []
    for force in u.tolist():
        x.append(z.real)
        for _ in range(SUBSTEPS):
            first = rate(z, force)
            second = rate(z + dt / 2 * first, force)
            third = rate(z + dt / 2 * second, force)
            z += dt / 6 * (first + 2 * second + 2 * third + rate(z + dt * third, force))
    return np.array(x)


def spring(local, rng):
    truth = dict(zip("wch", rng.uniform([0.5, 0.3, 0.1], [3, 1.5, 1]).tolist(), strict=True))
    u = rng.standard_normal(rng.integers(25, 76)).repeat(4)
    x = swing(u, **truth)
    size = 10 ** rng.uniform(-1.5, -0.5) * x.std()
    states = {
        "x": {"initial": "0", "rate": "v"},
        "v": {"initial": "0", "rate": "u - w*x - c*v - h*x^3"},
    }
    starts = {"w": 1.0, "c": 1.0, "h": 0.5, "s": models.free(1.0)}
    model = models.equations(starts, states, {"y": "normal(x, s)"})
    columns = {"u": u, "y": x + size * noise(rng, len(u))}
    result = models.run(local, columns, model, "pe", SAMPLE_TIME)
    yield from named(result, truth)
    yield from named(result, {"s": size}, "noise")


def two_curves(local, rng, rows=500):
    pole = rng.uniform(0.5, 0.9) * np.exp(1j * rng.uniform(0.3, 1.5))
    b, a = blocks.unit_filter(pole, (0, 1, rng.uniform(-0.5, 0.8)))
    dead, limits = rng.uniform(0.1, 0.6, 2) * [-1, 1], rng.uniform(0.6, 1.3, 2) * [-1, 1]
    u = rng.standard_normal(rows + blocks.BEFORE)
    z = np.clip(lfilter(b, a, blocks.dead_zone(u, *dead)), *limits)[-rows:]
    y = z + 10 ** rng.uniform(-1.5, -0.5) * z.std() * noise(rng, rows)
    result = local.run(blocks.job(local, {"u": u[-rows:], "y": y}, {"order": 2} | blocks.BOTH))
    yield from named(result, {"a1": a[1], "a2": a[2], "b1": b[1], "b2": b[2]})
    names = "u.lower", "u.upper", "y.lower", "y.upper"
    yield from named(result, dict(zip(names, [*dead, *limits], strict=True)), "breakpoints")


def main():
    args = harness.options(__doc__, fits=400)
    kinds = ["all", "coefficients", "noise", "breakpoints"]
    harness.table(["family", "% covered", *kinds[1:]], [], end="")
    for name, case in (("equations", spring), ("Hammerstein-Wiener", two_curves)):
        found = coverage(case, np.random.default_rng(args.seed), args.fits)
        cells = ["{:.1f} ± {:.1f}".format(*found[k]) if k in found else None for k in kinds]
        harness.row([name, *cells])


if __name__ == "__main__":
    main()

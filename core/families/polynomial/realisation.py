"""A polynomial model as a state-space system and as text."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.data.records import Data
from core.families.polynomial.gaps import gap_polynomials
from core.families.polynomial.kernels import ABSENT
from core.families.polynomial.stationary import StationaryStart
from core.families.polynomial.structure import Structure, monic
from core.numerics.kalman.steady import innovations_noise
from core.schema.models.polynomial_orders import Orders
from core.systems.linear import LinearSystem
from core.systems.plants import Plants, convolve
from core.systems.series import Series


def realise(s: Structure, theta: Vector) -> LinearSystem:
    return replace(_realised(s, s.orders.undelayed, theta), delays=_delays(s))


def with_delay_states(s: Structure, theta: Vector) -> LinearSystem:
    return _realised(s, s.orders, theta)


def _delays(s: Structure) -> Indices | None:
    return np.array([s.orders.delays]) if any(s.orders.delays) else None


def _realised(s: Structure, orders: Orders, theta: Vector) -> LinearSystem:
    (rows,), (y,), plant = _joined(s, orders, theta[None])
    n, levels = len(rows), np.zeros(1 + len(s.b)) if s.offset == ABSENT else theta[s.levels]
    return LinearSystem(
        A=rows[:, :n].copy(),
        B=rows[:, n:-1].copy(),
        C=y[:, :n].copy(),
        D=y[:, n:-1].copy(),
        K=rows[:, -1:].copy(),
        noise=theta[s.variance].reshape(1, 1),
        u0=levels[1:],
        y0=levels[:1],
        plant_order=plant,
    )


def series(s: Structure, theta: Vector, start: StationaryStart) -> Series:
    """Return a time series with the observer form of C/(A D) as its filter."""
    system, (c, phi) = realise(s, theta), gap_polynomials(theta, s.layout)
    G = np.vstack([np.eye(len(c), k=1), np.eye(1, len(c))])
    G[:-1, 0] = -phi
    # A model that is given no variance still has a gain.
    variance = theta[s.variance] or np.finfo(float).tiny ** 0.25
    noise = innovations_noise((c - phi)[:, None], np.array([[variance]]))
    covariance = variance * start.law(theta, np.zeros(len(c)))[0, 1:]
    return Series(system, G, noise, covariance, bool(start.differenced.any()))


def plants(s: Structure, thetas: Matrix) -> Plants:
    rows, y, n = _joined(s, s.orders.undelayed, thetas)
    inputs = slice(rows.shape[1], -1)
    return Plants(rows[:, :n, :n], rows[:, :n, inputs], y[:, :, :n], y[:, :, inputs], _delays(s))


def _noise_ratio(s: Structure, thetas: Matrix) -> tuple[Matrix, Matrix]:
    """Return C and D without their 1, with a drift's 1 - q⁻¹ in D.

    C then gains a last coefficient of zero. With the state that this brings, a fitted start takes
    the first measurement for the level and learns nothing else from it, as the likelihood does.
    """
    c, d = thetas[:, s.c], thetas[:, s.d]
    if not s.orders.drifts:
        return c, d
    zero = np.zeros((len(thetas), 1))
    return np.hstack([c, zero]), np.hstack([d, zero]) - monic(d)


def plant_order(n: Orders) -> int:
    """Return the number of states on the path from the inputs: of each B/F, and then of 1/A."""
    lags = [nb and nb + nk - 1 for nb, nk in zip(n.nb, n.nk, strict=True)]
    own = sum(max(nf, lag) for nf, lag in zip(n.nf, lags, strict=True) if nf)
    return own + max([n.na, *(lag for nf, lag in zip(n.nf, lags, strict=True) if not nf)])


def _joined(s: Structure, n: Orders, thetas: Matrix) -> tuple[Array, Array, int]:
    """Return [A, B, K] and [C, D, 1] for each row of `thetas`, and the order of the plant.

    They are blocks in observer form, joined: each B/F that has an F, then 1/A, then C/D. A signal
    is a row of weights on the states, the inputs and e.
    """
    inputs, models = len(s.b), len(thetas)
    delays = [np.zeros((models, nk if nb else 0)) for nb, nk in zip(n.nb, n.nk, strict=True)]
    b = [np.concatenate([delays[i], thetas[:, s.b[i]]], axis=1) for i in range(inputs)]
    sizes = [max(n.nf[i], b[i].shape[1] - 1) if n.nf[i] else 0 for i in range(inputs)]
    # Noise must pass through 1/A; with no A it has a block of its own that the plant lacks.
    c, d = _noise_ratio(s, thetas)
    shared = n.na > 0 and d.shape[1] == 0
    plant = plant_order(n)
    main = max(plant - sum(sizes), n.nc if shared else 0)
    noise = 0 if shared else max(c.shape[1], d.shape[1])
    order = sum(sizes) + main + noise
    rows, signals = np.zeros((models, order, order + inputs + 1)), np.eye(order + inputs + 1)

    def block(at: int, size: int, bottom: Matrix, terms: list[tuple[Matrix, Array]]) -> Array:
        out = np.zeros((models, 1, len(signals)))
        out[:, 0, at] = size > 0
        for top, signal in terms:
            if length := top.shape[1]:
                weighted = top[:, :, None] * signal
                out += weighted[:, :1]
                rows[:, at : at + length - 1] += weighted[:, 1:]
        rows[:, at : at + max(size - 1, 0)] += signals[at + 1 : at + size]
        rows[:, at : at + bottom.shape[1]] -= bottom[:, :, None] * out
        return out

    one, terms = np.ones((1, 1)), []
    for i in range(inputs):
        term = (b[i], signals[order + i])
        if n.nf[i]:
            term = (one, block(sum(sizes[:i]), sizes[i], thetas[:, s.f[i]], [term]))
        terms.append(term)
    term = (monic(c), signals[-1])
    terms.append(term if shared else (one, block(order - noise, noise, d, [term])))
    return rows, block(sum(sizes), main, thetas[:, s.a], terms), plant


def transfer(s: Structure, thetas: Matrix, i: int) -> tuple[Matrix, Matrix]:
    """Return q^-nk B/(A F) of input i for each row of `thetas`, as `Family.transfer` does."""
    bottom = convolve(monic(thetas[:, s.a]), monic(thetas[:, s.f[i]]))
    first, last = s.orders.nk[i], s.orders.nk[i] + s.orders.nb[i]
    tops, bottoms = np.zeros((2, len(thetas), max(last, bottom.shape[1])))
    tops[:, first:last], bottoms[:, : bottom.shape[1]] = thetas[:, s.b[i]], bottom
    return tops, bottoms


def equation(s: Structure, theta: Vector, data: Data) -> str:
    """Return text such as `(1 + 0.25 q^-2) y = (0.8 q^-2) u + e`."""

    def polynomial(coefficients: Vector, first: int = 0) -> str:
        terms = [
            f"{value:+.4g}" + (f" q^-{lag}" if lag else "")
            for lag, value in enumerate(coefficients, first)
        ]
        later = "".join(f" {term[0]} {term[1:]}" for term in terms[1:])
        return f"({terms[0].removeprefix('+')}{later})"

    def ratio(top: str, bottom: Vector) -> str:
        return f"{top}/{polynomial(monic(bottom))} " if len(bottom) else f"{top} "

    def signal(name: str, place: int) -> str:
        level = 0.0 if s.offset == ABSENT else theta[s.offset + place]
        return f"({name} {'-' if level > 0 else '+'} {abs(level):.6g})" if level else name

    n = s.orders
    terms = [
        ratio(polynomial(theta[s.b[i]], n.nk[i]), theta[s.f[i]]) + signal(name, 1 + i)
        for i, name in enumerate(data.inputs)
        if n.nb[i]
    ]
    noise = ratio(polynomial(monic(theta[s.c])) if n.nc else "1", theta[s.d]) if n.nc + n.nd else ""
    noise += "1/(1 - q^-1) " * n.drifts
    left = f"{polynomial(monic(theta[s.a]))} " if n.na else ""
    return f"{left}{signal(data.outputs[0], 0)} = {' + '.join([*terms, noise + 'e'])}"

"""The expected information, from the sensitivities of the predictions and of their covariance."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Mask, Matrix, Vector
from core.families.state_space.charts import Innovations, SteadyChanges, steady_changes
from core.families.state_space.layout import Layout
from core.families.state_space.tangents import Pass, Tangents, complement
from core.forms.linear_gaussian.coordinates import Coordinates
from core.numerics.kalman.filter import filter_means
from core.numerics.kalman.smoother import Matrices, gains_of, inverse_root
from core.numerics.kalman.steady import Steady, lyapunov


def filter_pass(model: Matrices, v: Matrix, y: Matrix) -> tuple[Pass, Matrix]:
    """Run the exact filter; also return its whitened errors."""
    n, gains = len(model.mean), gains_of(model, y)
    x, white, _ = filter_means(model.G, gains, model.drive, model.mean, y)
    C, x = model.G[:, n:], x[:-1]
    seen = x @ C[0].T if len(C) == 1 else np.einsum("tij,tj->ti", C, x)
    return Pass(model.G, gains, v, x, np.nan_to_num(y - seen - model.drive[:, n:]), y), white


def tangents_of(
    layout: Layout, theta: Vector, free: Mask, K: Matrix, variances: Vector
) -> Tangents:
    """Return the directions in `free`, leaving out those that only change the basis."""
    start, local = layout.model.initial_state, layout.free_basis and free[layout.G].all()
    shape = len(layout.data.experiments), layout.n
    states = free[layout.x0] if len(layout.x0) else np.full(shape, start == "diffuse")
    rest = complement(theta[layout.G], K, variances) if local else None
    return Tangents(layout, theta, free, rest, states)


class Directions:
    """Moves of the entries of general coordinates: `tangents` other than K, then the noise's own.

    `through` gives each as a combination of the tangents, among them the change of K that it
    brings about, and `dF` is its change of the innovation covariance.
    """

    def __init__(
        self, layout: Layout, coordinates: Coordinates, point: Vector, theta: Vector, steady: Steady
    ) -> None:
        n, entries = layout.n, coordinates.entries
        gain, free = layout.noise[:n, n:], np.zeros(len(theta), bool)
        free[entries] = free[gain] = True
        self.tangents = tangents = tangents_of(layout, theta, free, steady.K, steady.F.diagonal())
        is_gain = np.r_[np.zeros(tangents.local, bool), np.isin(tangents.moved, gain)]
        every = np.flatnonzero(free)
        plant = tangents.basis(every)[np.isin(every, entries)][:, ~is_gain]
        self.noise = np.flatnonzero(np.isin(entries, layout.noise))
        self.basis = np.hstack([plant, np.arange(len(entries))[:, None] == self.noise])
        active = np.flatnonzero(
            self.basis[np.isin(entries, [*layout.G.flat, *layout.noise.flat])].any(0)
        )
        moves = coordinates.push(point, self.basis[:, active].T)
        changes = steady_changes(
            theta[layout.G], steady, moves[:, layout.G], moves[:, layout.noise]
        )
        self.through = np.zeros((len(is_gain), self.basis.shape[1]))
        self.through[np.flatnonzero(~is_gain), np.arange(plant.shape[1])] = 1.0
        _drop_rounding(changes, theta[layout.G], steady)
        dK = changes.K.transpose(0, 2, 1).reshape(len(active), gain.size)
        self.through[np.ix_(is_gain, active)] = dK.T
        self.dF = np.zeros((self.basis.shape[1], layout.p, layout.p))
        self.dF[active] = changes.F


def _drop_rounding(changes: SteadyChanges, G: Matrix, steady: Steady) -> None:
    """Zero each change of K that is felt far less than the change of F that comes with it."""
    n, whiten = G.shape[1], inverse_root(steady.F)[0]
    seen = whiten.T @ G[n:]
    gramian = lyapunov(0.99 * (G[:n] - steady.K @ G[n:]), seen.T @ seen)
    felt = ((gramian @ changes.K) * (changes.K @ steady.F)).sum(axis=(1, 2))
    changes.K[felt < 1e-14 * np.square(whiten.T @ changes.F @ whiten).sum(axis=(1, 2))] = 0.0


def general_information(
    directions: Directions, passes: Sequence[Pass], F: Matrix, rows: float
) -> Matrix:
    gram = _without_diffuse(directions.tangents, passes)
    whiten = inverse_root(F)[0]
    spread = (whiten.T @ directions.dF @ whiten).reshape(len(directions.dF), whiten.shape[1] ** 2)
    return np.asarray(
        directions.through.T @ gram @ directions.through + rows / 2 * spread @ spread.T
    )


def innovations_information(
    layout: Layout, coordinates: Innovations, point: Vector, passes: Sequence[Pass], rows: float
) -> tuple[Matrix, Matrix, Matrix]:
    """Return a basis, its information, and the moves L E of Λ's factor L, which are apart."""
    n, p, entries = layout.n, layout.p, coordinates.entries
    free = np.zeros(len(point), bool)
    free[entries] = True
    L = coordinates.roots(point)[0][1]
    F = L @ L.T + layout.floor[n:, n:]
    tangents = tangents_of(layout, point, free, point[coordinates.K], F.diagonal())
    gram, (i, j) = _without_diffuse(tangents, passes), np.tril_indices(p)
    root = np.linalg.cholesky(F + np.diag(1e-13 * F.diagonal()))
    own = np.zeros((len(entries), len(i)))
    places, units = np.searchsorted(entries, coordinates.R), (rows * (1 + (i == j))) ** -0.5
    for column in range(p):
        moves = np.flatnonzero(j == column)
        own[np.ix_(places[column, column:], moves)] = root[column:, column:] * units[moves]
    return tangents.basis(entries), gram, own


def _without_diffuse(tangents: Tangents, passes: Sequence[Pass]) -> Matrix:
    """Return the tangents' information, less what a diffuse initial state can explain."""
    gram, kept = tangents.information(passes), tangents.local + len(tangents.moved)
    if kept == len(gram):
        return gram
    explained = gram[:kept, kept:] @ inverse_root(gram[kept:, kept:].copy())[0]
    left = gram[:kept, :kept] - explained @ explained.T
    seen = left.diagonal() > 1e-10 * gram.diagonal()[:kept]
    return np.asarray(left * seen * seen[:, None])

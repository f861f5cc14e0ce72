"""The marginal likelihood of the kernel of an impulse response.

The taps of each part of the response have the diagonal-correlated prior of Chen, Ohlsson and Ljung
(2012),

    cov(g[j], g[k]) = s[j] s[k] ρ^|j - k|,    s[k] = size × exp(-(k/decay)^β),

where they have β = 1. A smaller one is our own: it lets a faint mode outlast a strong one.

In h = g/s the prior is that of a first-order autoregression, whose precision Q is tridiagonal. For
y = X g + e with noise variance σ², the posterior precision is P = Q + S X'X S/σ², and

    -2 log p(y) = rows log σ² + (y'y - y'X S P⁻¹ S X'y/σ²)/σ² + log |P| - log |Q|.

A point is log size, log decay, atanh ρ and a logit of β for each part, and then log σ².
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular, toeplitz
from scipy.special import expit, xlogy

from core.arrays import Indices, Matrix, Vector
from core.methods.impulse_response.regression import Normal
from core.numerics.optimiser.curvature import Dense
from core.numerics.optimiser.objective import Constraints, Expansion, Objective, Trial

# A wide normal prior holds the kernel's shape where the data do not: its centre, and the precision
# of each coordinate.
_CENTRE, _PRECISION = np.array([0.0, np.log(20), 1.0, 1.5]), np.array([0.0, 0.25, 0.25, 0.5])
COORDINATES = len(_CENTRE)
# The limits of each coordinate, and of β.
_LOWER, _UPPER = (
    np.array([-np.inf, np.log(0.1), -5.0, -8.0]),
    np.array([10.0, np.log(1e4), 5.0, 8.0]),
)
_LEAST_POWER = 0.35
# The prior leaves a part at least this much to explain, in units of the noise's variance. One
# that seems to do nothing then has the band of what the data could have missed.
_LEAST_EFFECT = 3.0
# Noise is at least this share of the output's variance, which keeps P well within double precision.
_LEAST_NOISE = 1e-10
# No step moves a coordinate further than this.
_STRIDE = 2.0
# A delay is so short that the chance of a still shorter one is under this.
_TOO_LATE = 0.025


def first_kernel(size: float, taps: int, smooth: bool) -> Vector:
    """Return the coordinates to start from, for a part that dies out within so many taps."""
    return np.array([np.log(size), np.log(taps / 8 + 1), _CENTRE[2] * smooth, _CENTRE[3]])


class MarginalLikelihood(Objective):
    first_damping = 1e-3

    def __init__(self, normal: Normal, taps: Indices, noise: float) -> None:
        """`noise` is roughly σ²."""
        self.normal, self.taps = normal, taps
        self.owners, self.firsts = np.repeat(np.arange(len(taps)), taps), np.cumsum(taps) - taps
        self.lags = np.arange(taps.sum()) - self.firsts[self.owners]
        energies = np.add.reduceat(normal.gram.diagonal(), self.firsts)
        least = np.log(np.clip(_LEAST_EFFECT * noise / np.fmax(energies, 1e-9), 1e-30, 1.0)) / 2
        self.lower = np.append(np.tile(_LOWER, len(taps)), np.log(_LEAST_NOISE))
        self.lower[:-1:COORDINATES] = least
        self.upper = np.append(np.tile(_UPPER, len(taps)), 5.0)
        self._last: Posterior | None = None

    def posterior(self, point: Vector) -> "Posterior":
        if self._last is None or self._last.point is not point:
            self._last = Posterior(self, point)
        return self._last

    def cost(self, point: Vector) -> float:
        return self.posterior(point).cost

    def expand(self, point: Vector) -> "_Scoring":
        if not np.isfinite((posterior := self.posterior(point)).cost):
            raise FloatingPointError
        return _Scoring(self, posterior)


class Posterior:
    """The law of h at one point: its `mean`, and the Cholesky factor `L` of its precision."""

    def __init__(self, objective: MarginalLikelihood, point: Vector) -> None:
        self.point, self._objective, normal = point, objective, objective.normal
        self.rows, owners, lags = normal.rows, objective.owners, objective.lags
        kernels = point[:-1].reshape(-1, COORDINATES)
        self.noise, self.rho = np.exp(point[-1]), np.tanh(kernels[:, 2])
        self._decays, self._share = np.exp(kernels[:, 1]), expit(kernels[:, 3])
        self._powers = _LEAST_POWER + (1 - _LEAST_POWER) * self._share
        self._falls = (lags / self._decays[owners]) ** self._powers[owners]
        self.s = np.exp(kernels[owners, 0] - np.minimum(self._falls, 40.0))
        # Each tap but a part's first is ρ times the one before, plus news of variance 1 - ρ².
        self._link = self.rho[owners] * (lags > 0)
        self._weight = 1 / (1 - self._link**2)
        scaled = self.s / np.sqrt(self.noise)
        self._precision = normal.gram * scaled * scaled[:, None]
        self._target = normal.products * self.s / self.noise
        self._diagonal, self._below = self._weight.copy(), -(self._link * self._weight)[1:]
        self._diagonal[:-1] += (self._link**2 * self._weight)[1:]
        flat, step = self._precision.reshape(-1), len(lags) + 1
        flat[::step] += self._diagonal
        flat[1::step] += self._below
        flat[step - 1 :: step] += self._below
        self.L, failed = lapack.dpotrf(self._precision.T, lower=True)
        self.mean = lapack.dpotrs(self.L, self._target, lower=True)[0]
        self._left = normal.squares / self.noise - self._target @ self.mean
        volume = 2 * np.log(self.L.diagonal()).sum() - np.log(self._weight).sum()
        self._moves = kernels - _CENTRE
        twice = normal.rows * point[-1] + self._left + volume + (_PRECISION * self._moves**2).sum()
        self.cost = float(twice / 2) if not failed and np.isfinite(twice) else np.inf

    def fall(self, lags: Indices) -> Vector:
        """Return by how much log s has fallen at a lag of each part."""
        return np.asarray((lags / self._decays) ** self._powers)

    @cached_property
    def _slopes(self) -> tuple[Vector, Vector]:
        """The derivatives of log s by log decay and by the logit of β."""
        owners, falls = self._objective.owners, self._falls
        by_logit = (1 - _LEAST_POWER) * self._share * (1 - self._share) / self._powers
        return falls * self._powers[owners], -xlogy(falls, falls) * by_logit[owners]

    @cached_property
    def _root(self) -> Matrix:
        """L⁻¹, so that the covariance of h is its transpose times itself."""
        return np.asarray(lapack.dtrtri(self.L, lower=True)[0])

    def _times_Q(self, h: Vector) -> Vector:
        product = self._diagonal * h
        product[1:] += self._below * h[:-1]
        product[:-1] += self._below * h[1:]
        return np.asarray(product)

    @cached_property
    def _bands(self) -> tuple[Vector, Vector]:
        """The diagonal of the covariance of h, and the entries just below it."""
        root = self._root
        return np.einsum("ij,ij->j", root, root), np.einsum("ij,ij->j", root[:, 1:], root[:, :-1])

    @cached_property
    def freedom(self) -> float:
        """The effective number of taps: the trace of I - Q P⁻¹."""
        own, beside = self._bands
        return float(len(own) - self._diagonal @ own - 2 * self._below @ beside)

    @cached_property
    def _pulls(self) -> Matrix:
        """For each coordinate of the kernel, the derivative of the prior's precision times the
        mean."""
        objective, h, link, weight = self._objective, self.mean, self._link, self._weight
        Qh = self._times_Q(h)
        by_decay, by_power = (-own * Qh - self._times_Q(own * h) for own in self._slopes)
        by_rho = 2 * link * weight * h
        by_rho[:-1] += (2 * link * weight)[1:] * h[:-1]
        beside = (-(1 + link**2) * weight * (objective.lags > 0))[1:]
        by_rho[1:] += beside * h[:-1]
        by_rho[:-1] += beside * h[1:]
        kinds = np.array([-2 * Qh, by_decay, by_rho, by_power])
        own = objective.owners == np.arange(len(objective.taps))[:, None]
        return np.asarray(own[:, None] * kinds).reshape(-1, len(h))

    def gradient(self) -> Vector:
        """By Fisher's identity it is the posterior mean of that of the joint density."""
        objective, h, link, weight = self._objective, self.mean, self._link, self._weight
        own, beside = self._bands[0] + h * h, self._bands[1] + h[1:] * h[:-1]
        by_scale = 1 - self._diagonal * own
        by_scale[1:] -= self._below * beside
        by_scale[:-1] -= self._below * beside
        by_rho = np.zeros(len(h))
        by_rho[1:] = (
            weight[1:] * (link[1:] * (own[1:] + own[:-1]) - (1 + link[1:] ** 2) * beside) - link[1:]
        )
        by_decay, by_power = (by_scale * slope for slope in self._slopes)
        parts = np.array([by_scale, by_decay, by_rho * (objective.lags > 0), by_power])
        kernel = np.add.reduceat(parts, objective.firsts, axis=1).T + _PRECISION * self._moves
        squares = self._left - h @ self._times_Q(h)
        return np.append(kernel, (objective.normal.rows - self.freedom - squares) / 2)

    def curvature(self) -> Matrix:
        """The average information (Gilmour, Thompson and Cullis, 1995) about the kernel, v'(Q⁻¹ -
        P⁻¹)v/2 for the `_pulls` v, and beside it Fisher's about the noise."""
        pulls, size = self._pulls, len(self.point)
        prior = lapack.dptsv(
            self._diagonal, np.append(self._below, [0.0][: len(self.mean) == 1]), pulls.T
        )[2]
        posterior, matrix = self._root @ pulls.T, np.zeros((size, size))
        matrix[:-1, :-1] = (pulls @ prior - posterior.T @ posterior) / 2
        matrix[:-1, :-1] += np.diag(np.tile(np.maximum(_PRECISION, 0.25), size // COORDINATES))
        matrix[-1, -1] = max(self._objective.normal.rows - self.freedom, 1.0) / 2
        return matrix

    def factor(self) -> Matrix:
        """Return F for the covariance F F' of the taps. Its last columns are the doubt in the
        kernel, carried to the mean by the delta method (Kass and Steffey, 1989)."""
        moves = self._root.T @ (self._root @ self._pulls.T)
        values, vectors = np.linalg.eigh(self.curvature()[:-1, :-1])
        doubt = moves @ (vectors / np.sqrt(np.maximum(values, 1.0)))
        return np.asarray(self.s[:, None] * np.hstack([self._root.T, doubt]))

    def needed_taps(self, share: float) -> Vector:
        """Return for each part the lag from which the prior's taps explain less than that `share`
        of the noise's variance, summed over the rows."""
        objective, explained = self._objective, []
        for first, count, rho in zip(objective.firsts, objective.taps, self.rho, strict=True):
            own = slice(first, first + count)
            explained.append(
                np.vdot(self._precision[own, own], toeplitz(rho ** np.arange(count))) - count
            )
        falls = np.log(np.maximum(np.array(explained) / share, 1.0)) / 2
        return np.asarray(self._decays * falls ** (1 / self._powers))

    def surprise(self, longer: Normal, places: Indices, own: slice) -> float:
        """Return by how many standard deviations the data call for a white prior on the taps `own`
        of `longer` equations, beside this one on their taps at `places`: a score test.

        With r = X'(y - X g)/σ², whose covariance is W, the score is r'r - tr W.
        """
        shared = longer.gram[own][:, places] * (self.s / self.noise)
        r = longer.products[own] / self.noise - shared @ self.mean
        absorbed = shared @ self._root.T
        W = longer.gram[own, own] / self.noise - absorbed @ absorbed.T
        return float((r @ r - np.trace(W)) / np.sqrt(2 * np.vdot(W, W)))

    def idle_taps(self, j: int) -> int:
        """Return how many of part j's first taps are a delay, by the posterior of that number.

        With those taps last and the first of them at the end, each delay's precision is a leading
        block of P but for its last entry, where the prior loses the link to an earlier tap.
        """
        objective, rho = self._objective, self.rho[j]
        count, own = objective.taps[j], objective.owners == j
        order = np.r_[np.flatnonzero(~own), np.flatnonzero(own)[::-1]]
        L, failed = lapack.dpotrf(self._precision[np.ix_(order, order)].T, lower=True)
        if failed:
            return 0
        z, pivots = (
            solve_triangular(L, self._target[order], lower=True)[-count:],
            L.diagonal()[-count:],
        )
        last = pivots**2 - np.append(np.full(count - 1, rho**2 / (1 - rho**2)), 0.0)
        each = np.log(pivots**2 * (1 - rho**2)) - z**2
        twice = (np.cumsum(each) - each + np.log(last) - (z * pivots) ** 2 / last)[::-1]
        chances = np.cumsum(np.nan_to_num(np.exp((np.nanmin(twice) - twice) / 2)))
        return int(np.argmax(chances > _TOO_LATE * chances[-1]))


class _Scoring(Expansion):
    def __init__(self, objective: MarginalLikelihood, posterior: Posterior) -> None:
        self._objective, point = objective, posterior.point
        self.gradient, self.curvature = posterior.gradient(), Dense(posterior.curvature())
        self.origin = Trial(point, point, posterior.cost, self.gradient)
        self._lower = np.maximum(objective.lower, point - _STRIDE)
        self._upper = np.minimum(objective.upper, point + _STRIDE)

    def trial(self, x: Vector, repair: bool) -> Trial | None:
        inside = x.clip(self._lower, self._upper)
        if not (repair or (inside == x).all()):
            return None
        cost = self._objective.cost(inside)
        return Trial(inside, inside, cost) if np.isfinite(cost) else None

    def constraints(self, at: Trial) -> Constraints:
        return Constraints.box(self._lower - at.x, self._upper - at.x)

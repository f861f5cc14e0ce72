"""The parameters that a job draws: their priors, and the way to unconstrained coordinates."""

from functools import cached_property
from typing import Any

import numpy as np

from core.arrays import Array, Indices, Mask, Vector
from core.forms.bayesian import Bayesian, SampledParameters
from core.language.distributions import Prior
from core.methods.mcmc import kernels as k
from core.methods.mcmc.linking import Linking
from core.numerics.densities import encode


class Space:
    """`drawn` are the entries of θ that are stored. `priors` has one for each of them that the
    others do not determine, where None is flat; `defaults` marks those that the user left open.

    `blocks` are the covariances that are drawn whole, and `checked` those with fixed entries. In a
    `plain` space the coordinates are the parameters themselves. The last so many `effects` of the
    `scalars` are random effects. `linking` has the entries whose priors or bounds name others.
    """

    def __init__(self, model: Bayesian, sampled: SampledParameters, plain: bool = False) -> None:
        self.sampled, self.parameters = sampled, (p := model.parameters)
        upright = p.mirror == np.arange(p.size)
        self.drawn: Indices = np.flatnonzero(sampled.moving & upright)
        self.blocks, self.checked = list[Indices](), list[Indices]()
        scalar, primary = sampled.moving & upright, sampled.moving & upright
        for places in model.covariances():
            for block in independent_blocks(places, sampled.moving | (sampled.theta != 0)):
                if len(block) > 1 and sampled.moving[block].all() and (sampled.rank or not plain):
                    self.blocks.append(block)
                    scalar[block] = primary[block[self.rank(block) :, self.rank(block) :]] = False
                elif len(block) > 1 and sampled.moving[block].any():
                    self.checked.append(block)
        self.scalars: Indices = np.concatenate(
            [np.flatnonzero(scalar & ~p.effects), np.flatnonzero(scalar & p.effects)]
        )
        self.effects, self.linking = int((scalar & p.effects).sum()), None
        if p.links:
            self.linking = Linking(p, sampled, model.leaning(sampled), plain)
        self.size = int(primary.sum())
        bounded = np.isfinite(p.lower[self.scalars]) + 2 * np.isfinite(p.upper[self.scalars])
        self._linked = np.isin(self.scalars, list(p.links))
        self._kinds = bounded * (not plain) * ~self._linked
        self._weak = model.default_priors(sampled)
        self.priors: dict[int, Prior | None] = {}
        self.defaults: Mask = np.zeros(p.size, bool)
        stated = {int(p.mirror[entry]): prior for entry, prior in p.priors.items()}
        self.defaults[primary & ~p.stated] = True
        for entry in np.flatnonzero(primary).tolist():
            self.priors[entry] = self._weak[entry] if self.defaults[entry] else stated.get(entry)

    def rank(self, block: Indices) -> int:
        return self.sampled.rank or len(block)

    def table(self) -> list["np.ndarray[Any, Any]"]:
        """Return the arrays of `kernels` from SCALARS on."""
        p = self.parameters
        twins = np.arange(p.size)
        lower_triangle = np.flatnonzero(p.mirror != twins)
        twins[p.mirror[lower_triangle]] = lower_triangle
        listed = [[len(b), self.rank(b), *b.ravel()] for b in self.blocks]
        listed += [[len(b), 0, *b.ravel()] for b in self.checked]
        blocks = np.array([number for block in listed for number in block], np.int64)
        shape = [self.scalars, twins[self.scalars], self._kinds, blocks, p.lower, p.upper]
        work = [np.empty((len(self.scalars), 2)), np.empty(len(blocks))]
        return [*shape, self.drawn, *self.encoded_priors, *work]

    @cached_property
    def encoded_priors(self) -> list["np.ndarray[Any, Any]"]:
        """The entries whose prior is not flat, and its codes and arguments."""
        curved = {i: p for i, p in self.priors.items() if p and p.name != "uniform"}
        return [np.array(list(curved), np.int64), *encode(list(curved.values()))]

    def coordinates(self, theta: Vector) -> Vector:
        """Return x for θ, or for a point just inside if θ is on a boundary."""
        p, entries = self.parameters, self.scalars
        lower, upper, x = p.lower[entries], p.upper[entries], theta[entries]
        size = np.array([_size(self._weak[i]) for i in entries])
        margin = 1e-6 * np.minimum(upper - lower, size)
        x = np.where(x <= lower, lower + margin, np.where(x >= upper, upper - margin, x))
        parts = [self.scalar_coordinates(x)]
        for block in self.blocks:
            rank, covariance = self.rank(block), theta[block]
            floor = [1e-20 * _size(self._weak[i]) for i in block.diagonal()[:rank]]
            head = covariance[:rank, :rank] * (1 + 1e-9 * np.eye(rank)) + np.diag(floor)
            L = np.linalg.solve(
                np.linalg.cholesky(head), np.hstack([head, covariance[:rank, rank:]])
            )
            parts += [np.array([np.log(L[j, j]), *L[j, j + 1 :]]) for j in range(rank)]
        return np.concatenate(parts)

    def scalar_coordinates(self, values: Array) -> Array:
        """Return the coordinates for values, or rows of values, of the `scalars`."""
        lower, upper = self.parameters.lower[self.scalars], self.parameters.upper[self.scalars]
        above = np.log(np.where(self._kinds & k.ABOVE, values - lower, 1.0))
        below = np.log(np.where(self._kinds & k.BELOW, upper - values, 1.0))
        if self.linking is not None:
            thetas = np.tile(self.sampled.theta, (*values.shape[:-1], 1))
            thetas[..., self.scalars] = values
            values = self.linking.coordinates(thetas)[..., self.scalars]
        return np.asarray(np.choose(self._kinds, [values, above, below, above - below]))

    def unit(self, entry: int) -> float:
        """Return the rough width of an entry's prior."""
        p = self.parameters
        return min(_size(self._weak[entry]), float(p.upper[entry] - p.lower[entry]))

    def guessed_scales(self) -> Vector:
        """Return a size for each coordinate that follows the data's units."""
        scales = np.ones(self.size)
        for j in np.flatnonzero((self._kinds == k.AS_IS) & ~self._linked).tolist():
            scales[j] = self.unit(self.scalars[j])
        at = len(self.scalars)
        for block in self.blocks:
            sizes = np.sqrt([_size(self._weak[i]) for i in block.diagonal()])
            for j in range(self.rank(block)):
                scales[at + 1 : at + len(block) - j] = sizes[j + 1 :]
                at += len(block) - j
        scales[: self.size - self.effects] *= 1e-3
        return scales

    def full(self, drawn: Vector) -> Vector:
        """Return θ for the values of the `drawn` entries."""
        theta = self.sampled.theta.copy()
        theta[self.drawn] = drawn
        return theta[self.parameters.mirror]

    def statements(self) -> dict[str, str]:
        """Return each prior as text, by name."""
        p, texts = self.parameters, {}
        for entry, prior in self.priors.items():
            lower, upper = float(p.lower[entry]), float(p.upper[entry])
            if self.linking is not None and entry in p.links:
                texts[p.names[entry]] = self.linking.statement(entry, prior, lower, upper)
                continue
            if prior is None and upper - lower < np.inf:
                prior = Prior("uniform", (lower, upper))
            text = (
                "flat, where the covariance is positive definite" if prior is None else str(prior)
            )
            cut = prior is not None and (lower, upper) != prior.support
            texts[p.names[entry]] = f"{text} on ({lower:.12g}, {upper:.12g})" if cut else text
        return texts


def _size(weak: Prior | None) -> float:
    """Return the width of a default prior."""
    if weak is None:
        return 1.0
    return weak.arguments[-1] if weak.name == "normal" else 1 / weak.arguments[-1]


def independent_blocks(places: Indices, active: Mask) -> list[Indices]:
    """Return the diagonal blocks of a covariance that only fixed zeros lie between."""
    linked = active[places] | np.eye(len(places), dtype=bool)
    for _ in range(len(places).bit_length()):
        linked = linked @ linked
    groups = {tuple(np.flatnonzero(row)): None for row in linked}
    return [places[np.ix_(group, group)] for group in groups]

"""Coordinates for the entries whose priors or bounds name others; see `core.language.priors`."""

from dataclasses import replace

import numpy as np

from core.arrays import Array, Indices
from core.forms.bayesian import Leaning, SampledParameters
from core.forms.density import Density
from core.language.distributions import Prior
from core.language.evaluate import evaluate
from core.language.graph import exp, symbols
from core.language.priors import Rule
from core.methods.mcmc import link_density
from core.schema.links import Link, by_rule, values_for
from core.schema.theta import Parameters

# A value on a bound is moved inside by this share of its range.
_MARGIN = 1e-6
_X, _STIFFNESS, _PULL = symbols("linked", 3)


class Linking:
    """`entries` are those that are drawn. An entry that is not has no prior, but keeps its bounds.

    `effects` says how the data hold the random effects. Any other entry with a prior is held as
    its standard error says. In a `plain` space each coordinate is the value itself.
    """

    def __init__(
        self,
        parameters: Parameters,
        sampled: SampledParameters,
        effects: Leaning | None,
        plain: bool,
    ) -> None:
        self._size, self._plain, self._moving = parameters.size, plain, sampled.moving
        order = sorted(parameters.links, key=parameters.effects.__getitem__)
        self._links = {
            i: parameters.links[i] if self._moving[i] else _bounds_of(parameters.links[i])
            for i in order
        }
        self.entries: Indices = np.array([i for i in order if self._moving[i]], np.int64)
        self._groups = by_rule({i: self._links[i] for i in self.entries.tolist()})
        width = 0 if effects is None else effects.sources.shape[1]
        self._stiffness, self._pulls = np.zeros((2, self._size))
        self._sources = np.zeros((self._size, width), np.int64)
        self._leans = np.zeros((self._size, width))
        for rule, (entries, parents) in self._groups.items():
            if rule.prior is not None:
                self._hold(rule, entries, parents, sampled)
        if effects is not None:
            at = effects.entries
            self._stiffness[at], self._pulls[at] = effects.stiffness, effects.pulls
            self._sources[at], self._leans[at] = effects.sources, effects.leans

    def _hold(
        self, rule: Rule, entries: Indices, parents: Indices, sampled: SampledParameters
    ) -> None:
        u = rule.unbounded(_X, _MARGIN)
        values = values_for(rule, parents, sampled.theta) | {_X.value: sampled.theta[entries]}
        centre, slope = evaluate([u, exp(rule.bounded(u)[1])], values)
        errors = np.where(sampled.unidentified | (sampled.std == 0), np.inf, sampled.std)[entries]
        stiffness = np.square(slope / errors)
        known = np.isfinite(stiffness * centre)
        self._stiffness[entries] = np.where(known, stiffness, 0.0)
        self._pulls[entries] = np.where(known, stiffness * centre, 0.0)

    def density(self, likelihood: Density) -> Density:
        """Return the pass that works on this likelihood's point."""
        order, links = np.array(list(self._links), np.int64), self._links.values()
        width = max(len(link.parents) for link in links)
        self._code = [
            link_density.compiled(link.rule, self._plain or not self._moving[i], width)
            for i, link in self._links.items()
        ]
        parents = np.array([(*link.parents, *[0] * width)[:width] for link in links], np.int64)
        arguments = link_density.LEADING + width
        arrays = [np.array([likelihood.handle]), np.array([f.address for f in self._code])]
        arrays += [order, parents, self._stiffness[order], self._pulls[order]]
        arrays += [self._sources[order], self._leans[order], np.zeros(arguments)]
        arrays += [np.zeros((len(order), link_density.PLACED * (1 + arguments)))]
        return Density(link_density.through_links, 0, [*arrays, np.zeros(self._size)])

    def coordinates(self, thetas: Array) -> Array:
        """Return θ, or rows of it, with the coordinates of the `entries` in their places."""
        if self._plain:
            return thetas
        u, placed = np.zeros_like(thetas), thetas.copy()
        for rule, (entries, parents) in self._groups.items():
            values = values_for(rule, parents, thetas) | {_X.value: thetas[..., entries]}
            u[..., entries] = evaluate([rule.unbounded(_X, _MARGIN)], values)[0]
        both = np.concatenate([thetas, u], axis=-1)
        for rule, (entries, parents) in self._groups.items():
            leaning = (both[..., self._sources[entries]] * self._leans[entries]).sum(axis=-1)
            values = values_for(rule, parents, thetas) | {
                _X.value: u[..., entries],
                _STIFFNESS.value: self._stiffness[entries],
                _PULL.value: self._pulls[entries] + leaning,
            }
            placed[..., entries] = evaluate([rule.coordinate(_X, _STIFFNESS, _PULL)], values)[0]
        return placed

    def statement(self, entry: int, prior: Prior | None, lower: float, upper: float) -> str:
        """Return an entry's prior as text, given any `prior` of numbers that it has."""
        link = self._links[entry]
        texts = dict(link.statement.texts)
        text = str(prior or "flat") if link.rule.prior is None else texts["prior"]
        if not (link.rule.is_cut or link.rule.below or link.rule.above):
            return text
        low, high = texts.get("min", f"{lower:.12g}"), texts.get("max", f"{upper:.12g}")
        return f"{text} on ({low}, {high})"


def _bounds_of(link: Link) -> Link:
    rule = link.rule
    return link._replace(rule=replace(rule, prior=None, below=rule.floors, above=rule.ceilings))

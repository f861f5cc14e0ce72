"""Which quantities a job's draws can speak for, and whether the chains have converged on them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from core.arrays import Array, Mask, Matrix, Vector
from core.errors import EstimationError
from core.families.base import Family
from core.methods.mcmc.chain import Kept
from core.methods.mcmc.evidence import TOLERABLE_MCSE, WANTED_MCSE, Evidence
from core.methods.mcmc.sampler import JUMPS, MOVES, TRIED
from core.methods.mcmc.shares import Shares
from core.methods.mcmc.space import Space
from core.problem.source import Draws
from core.reports.derived import invariants, restates_a_pole
from core.schema.methods.mcmc import DEFAULT_ESS, McmcSpec
from core.uncertainty.posterior import Posterior
from core.uncertainty.summaries import Diagnostics, diagnose

# This limit, and an ESS of 100 a chain, are those of Vehtari and others (2021).
R_HAT = 1.01
# In fewer iterations than this, a sound chain may happen not to move.
LEAST_ITERATIONS = 50
# A chain that moves in a smaller share of its iterations is stuck.
_LEAST_MOVES = 1e-3
# A posterior this wide, beside its default prior, owes too much to that prior.
_PRIOR_SHARE = 0.4
_DERIVED_DRAWS = 1000


def stuck(cause: str) -> EstimationError:
    return EstimationError(
        "method",
        f"{cause}, so the draws do not describe the posterior.",
        "Use a longer warmup, a smaller step_size, more particles or another sampler. If the data "
        "have no noise, fix the noise variance at a small value.",
    )


def require_movement(chains: Sequence[Kept]) -> None:
    """Raise EstimationError if a chain has stood still, which an ESS can score as perfect."""
    for number, kept in enumerate(chains):
        moves, iterations = kept.tally[MOVES], kept.tally[TRIED] + kept.tally[JUMPS]
        if iterations >= LEAST_ITERATIONS and moves < _LEAST_MOVES * iterations:
            raise stuck(
                f"Chain {number} is stuck: it moved {moves:.0f} times "
                f"in {iterations:.0f} iterations"
            )


class Convergence:
    """`best` is the θ of the draw with the highest density."""

    def __init__(
        self,
        spec: McmcSpec,
        family: Family,
        space: Space,
        draws: Draws,
        best: Vector,
        shares: Shares,
        evidence: Evidence | None,
    ) -> None:
        self.spec, self.family, self.space, self.draws, self.best = spec, family, space, draws, best
        self.evidence = evidence
        self.shares, self.free_basis = shares, bool(space.sampled.basis.any())

    @property
    def wanted_ess(self) -> float:
        """A run of a set length needs only enough draws for its diagnostics to be trusted."""
        spec = self.spec
        return spec.target_ess or (DEFAULT_ESS if spec.draws is None else 100.0 * spec.chains)

    @cached_property
    def moments(self) -> tuple[Vector, Matrix]:
        """The mean and covariance of the stored draws."""
        origin, (chains, length) = self.best[self.space.drawn], self.draws.shape
        total, outer = np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
        for chain in range(chains):
            for block in _regrouped(self.draws.blocks(chain), max(2**18 // len(origin), 64)):
                block -= origin
                total, outer = total + block.sum(axis=0), outer + block.T @ block
        count = chains * length
        return origin + total / count, (outer - np.outer(total, total) / count) / max(count - 1, 1)

    @cached_property
    def unidentified(self) -> Mask:
        """The entries of θ that neither the data nor the user's priors determine."""
        space, unidentified = self.space, self.space.sampled.unidentified.copy()
        if self.spec.prior_only:
            return unidentified
        for entry, variance in zip(space.drawn, self.moments[1].diagonal(), strict=True):
            prior = space.priors.get(entry)
            if space.defaults[entry] and prior and prior.name == "normal":
                unidentified[entry] |= variance > (_PRIOR_SHARE * prior.arguments[1]) ** 2
        return unidentified & ~space.sampled.basis

    def columns(self) -> Iterator[tuple[str, Matrix]]:
        """Yield the draws of each parameter that is identifiable."""
        hidden = self.unidentified | self.space.sampled.basis
        for entry, name in zip(self.space.drawn, self.draws.names, strict=True):
            if not hidden[entry]:
                yield name, self.draws.column(name)

    def posterior(self, theta: Vector, curves: int) -> Posterior:
        return Posterior(
            theta, self.family.parameters, self.space.sampled.moving, self.draws, curves
        )

    @cached_property
    def derived(self) -> Mapping[str, Array]:
        """Evenly spaced draws of what does not depend on a state basis."""
        if (found := invariants(self.family, self.best)) is None:
            return {}
        names, function = found
        most = int(4 * self.wanted_ess) if self.free_basis else 0
        posterior, chains = self.posterior(self.best, 0), range(self.draws.shape[0])
        values = [
            np.concatenate(list(map(function, posterior.thetas(c, max(most, _DERIVED_DRAWS)))))
            for c in chains
        ]
        return dict(zip(names, np.moveaxis(np.array(values), 2, 0), strict=True))

    def shortfall(self) -> tuple[float, float]:
        """Return the least ESS, and the factor by which the chains are likely to be too short."""
        found = self.shares.diagnostics()
        for name, column in self.columns():
            found[name] = diagnose(column)
            if self.worst(found)[2] > 3:
                break
        if self.free_basis and self.worst(found)[2] <= 1:
            own = {name: v for name, v in self.derived.items() if not restates_a_pole(name)}
            found |= {name: diagnose(v) for name, v in own.items() if varies(v)}
        ess, _, shortfall = self.worst(found)
        return ess, max(shortfall, self.evidence_shortfall)

    @property
    def evidence_shortfall(self) -> float:
        wanted = WANTED_MCSE if self.spec.draws is None else TOLERABLE_MCSE
        return 0.0 if self.evidence is None else self.evidence.shortfall(wanted)

    def worst(self, found: Mapping[str, Diagnostics]) -> tuple[float, float, float]:
        """Return the least ESS, the largest R-hat, and the shortfall, which is at most 1 if both
        meet their targets. The tails need less, since an interval has no use for more."""
        if not found:
            return self.wanted_ess, 1.0, 1.0
        table = np.array(list(found.values()), float)
        bulk, tail = np.nan_to_num(table[:, :2]).min(axis=0)
        r_hat = np.nan_to_num(table[:, 2], nan=np.inf, posinf=np.inf).max()
        by_ess = self.wanted_ess / max(min(bulk, 2.5 * tail), 1e-3)
        return float(bulk), float(r_hat), float(max(by_ess, (r_hat - 1) / (R_HAT - 1) + 1e-9))


def varies(draws: Array) -> bool:
    """Whether a derived quantity exists, and changes by more than rounding."""
    return bool(np.isfinite(draws).all() and np.ptp(draws) > 1e-11 * np.abs(draws).max())


def _regrouped(blocks: Iterator[Matrix], rows: int) -> Iterator[Matrix]:
    """Yield copies of `rows` rows, so that sums do not depend on how the draws were stored."""
    waiting, count = list[Matrix](), 0
    for block in blocks:
        waiting, count = [*waiting, block], count + len(block)
        if count >= rows:
            joined = np.concatenate(waiting)
            yield from (joined[at : at + rows] for at in range(0, count - rows + 1, rows))
            waiting, count = [joined[count - count % rows :]], count % rows
    if count:
        yield np.concatenate(waiting)

"""A point estimate with its asymptotic covariance."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from core.arrays import Mask, Matrix, Vector, pack
from core.numerics.optimiser.objective import Termination
from core.schema.results import Message
from core.schema.theta import Parameters
from core.uncertainty.propagation import STORED_NULL_SPACE, Asymptotic
from core.uncertainty.small_sample import SmallSample


@dataclass
class Estimate:
    """θ with covariance `factor @ factor.T`, where `factor` is (len(θ), directions).

    `undetermined` marks the entries with no meaningful standard error. If `free_basis`, that is
    because the state basis is free, and functions of θ that do not depend on it still have one.
    Otherwise the data are to blame, and they say nothing along the columns of `null_space`.
    `dof` counts the identifiable parameters. A free entry with a zero row in `factor`, if not
    undetermined, is reported as held at its value. The intervals of θ reach at least to the lower
    and upper `limits` (2, len(θ)), if the likelihood itself has given any.
    """

    theta: Vector
    factor: Matrix
    undetermined: Mask
    log_likelihood: float
    dof: int
    algorithm: str
    log_likelihood_mcse: float | None = None
    termination: Termination = "converged"
    iterations: int = 0
    trace: dict[str, Vector] = field(default_factory=dict)
    free_basis: bool = False
    null_space: Matrix | None = None
    small_sample: SmallSample | None = None
    limits: Matrix | None = None
    warnings: list[Message] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    @property
    def asymptotic(self) -> Asymptotic:
        null_space = np.empty((len(self.theta), 0)) if self.null_space is None else self.null_space
        return Asymptotic(self.theta, self.factor, null_space, self.small_sample)

    def scaled(self, factor: float) -> Self:
        """Return the estimate with its log-likelihood multiplied by `factor`."""
        trace = {k: v * factor if k == "log_likelihood" else v for k, v in self.trace.items()}
        return replace(self, log_likelihood=self.log_likelihood * factor, trace=trace)

    def pack(self, parameters: Parameters) -> bytes:
        """Return what a `fitted` model needs beyond the result; of mirror entries, only one."""
        rows = parameters.mirror == np.arange(parameters.size)
        stored = {
            "names": np.array(parameters.names)[rows],
            "factor": self.factor[rows],
            STORED_NULL_SPACE: self.asymptotic.null_space[rows],
        }
        return pack(stored | (self.small_sample.stored(rows) if self.small_sample else {}))

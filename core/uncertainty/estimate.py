"""A point estimate with its asymptotic covariance."""

from dataclasses import dataclass, field

import numpy as np

from core.arrays import Mask, Matrix, Vector, pack
from core.numerics.optimiser.objective import Termination
from core.schema.results import Message
from core.schema.theta import Parameters
from core.uncertainty.propagation import Asymptotic


@dataclass
class Estimate:
    """θ with covariance `factor @ factor.T`, where `factor` is (len(θ), directions).

    `undetermined` marks the entries with no meaningful standard error. If `free_basis`, that is
    because the state basis is free, and functions of θ that do not depend on it still have one.
    Otherwise the data are to blame, and `blind` spans the directions in which they say nothing.
    `dof` counts the identifiable parameters. A free entry with a zero row in `factor`, if not
    undetermined, is reported as held at its value.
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
    blind: Matrix | None = None
    warnings: list[Message] = field(default_factory=list)
    notes: list[Message] = field(default_factory=list)

    @property
    def asymptotic(self) -> Asymptotic:
        blind = np.empty((len(self.theta), 0)) if self.blind is None else self.blind
        return Asymptotic(self.theta, self.factor, blind)

    def pack(self, parameters: Parameters) -> bytes:
        """Return what a `fitted` model needs beyond the result; of mirror entries, only one."""
        rows = parameters.mirror == np.arange(parameters.size)
        blind = np.empty((parameters.size, 0)) if self.blind is None else self.blind
        names = np.array(parameters.names)[rows]
        return pack({"names": names, "factor": self.factor[rows], "blind": blind[rows]})

"""Where each polynomial sits in θ, and the data in the order that the kernels read."""

from dataclasses import dataclass

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data import Data
from core.families.polynomial import kernels as k
from core.parameters import Parameters
from core.selection import filled
from core.spec.models.polynomial import Orders


@dataclass(frozen=True)
class Record:
    """One experiment: inputs (nu, rows), the output with its gaps bridged, and where they were."""

    u: Matrix
    y: Vector
    missing: Mask | None


def records(data: Data) -> list[Record]:
    found = []
    for experiment in data.experiments:
        y, missing = experiment.y[:, 0], np.isnan(experiment.y[:, 0])
        u = np.ascontiguousarray(experiment.u.T)
        if not missing.any():
            found.append(Record(u, y, None))
        elif missing.all():
            found.append(Record(u, np.full(len(y), data.output_moments[0][0]), missing))
        else:
            found.append(Record(u, filled(y), missing))
    return found


class Structure:
    """Slices of θ for `a`, `c` and `d`, and for `b` and `f` of each input; and the `layout`."""

    def __init__(self, orders: Orders, parameters: Parameters) -> None:
        self.orders = n = orders
        parts, self.coefficients = [], 0
        for length in (n.na, *n.nb, *n.nf, n.nc, n.nd):
            parts.append(slice(self.coefficients, self.coefficients + length))
            self.coefficients += length
        self.a, self.c, self.d = parts[0], parts[-2], parts[-1]
        self.b, self.f = parts[1 : 1 + len(n.nb)], parts[1 + len(n.nb) : -2]
        self.variance = self.coefficients
        places = parameters.slices
        self.offset = places["offset"].start if "offset" in places else k.ABSENT
        self.x0 = places.get("x0", slice(0, 0))
        self.states = n.states if "x0" in places else 0
        self.head_states = n.states - sum(n.nf) if self.states else 0
        head = [n.na, n.nc, n.nd, n.na + sum(n.nb), self.c.start]
        head += [self.offset, self.x0.start, self.states, self.head_states]
        by_input = [order for orders in zip(n.nb, n.nf, n.nk, strict=True) for order in orders]
        self.layout: Indices = np.array(head + by_input)

    def recipes(self) -> Indices:
        """Return (signal, lag, sign) of the Jacobian column for each coefficient, for the level,
        and for each state of one experiment."""
        n, inputs = self.orders, range(len(self.b))
        rows = [(k.BY_A, lag + 1, 1) for lag in range(n.na)]
        rows += [(k.BY_INPUT + 3 * i, n.nk[i] + j, -1) for i in inputs for j in range(n.nb[i])]
        rows += [(k.BY_INPUT + 3 * i + 1, j + 1, 1) for i in inputs for j in range(n.nf[i])]
        rows += [(k.BY_C, lag + 1, -1) for lag in range(n.nc)]
        rows += [(k.BY_D, lag + 1, 1) for lag in range(n.nd)]
        rows += [(k.BY_LEVEL, 0, 1)]
        if self.states:
            m = self.head_states
            rows += [(k.BY_STATE, lag, -1) for lag in range(m)]
            rows += [(k.BY_INPUT + 3 * i + 2, m + j, -1) for i in inputs for j in range(n.nf[i])]
        return np.array(rows)

    def gains(self, theta: Vector) -> Vector:
        """Return each input's steady-state gain, infinite for an integrator."""
        own = [theta[b].sum() / (1 + theta[f].sum()) for b, f in zip(self.b, self.f, strict=True)]
        gains: Vector = np.array(own) / (1 + theta[self.a].sum())
        return gains


def monic(coefficients: Vector) -> Vector:
    return np.concatenate([[1.0], coefficients])

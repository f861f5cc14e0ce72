"""Where each polynomial sits in θ, and the data in the order that the kernels read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.data.records import Data
from core.families.polynomial import kernels as k
from core.problem.selection import filled
from core.schema.models.polynomial_orders import Orders
from core.schema.theta import Parameters


@dataclass(frozen=True)
class Record:
    """One experiment: inputs (nu, rows), the output with its gaps bridged, and where they were."""

    u: Matrix
    y: Vector
    missing: Mask | None

    @cached_property
    def gaps(self) -> Mask:
        return np.zeros(len(self.y), bool) if self.missing is None else self.missing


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
        self.levels = slice(self.offset, self.offset + (1 + len(n.nb)) * ("offset" in places))
        self.input_signals = range(k.BY_INPUT, k.BY_INPUT + k.EACH_INPUT * len(n.nb), k.EACH_INPUT)
        self.x0 = places.get("x0", slice(0, 0))
        self.free_start = "x0" in places
        self.states = n.states if "x0" in places else 0
        self.head_states = n.states - sum(n.nf) if self.states else 0
        head = [n.na, n.nc, n.nd, n.na + sum(n.nb), self.c.start]
        head += [self.offset, self.x0.start, self.states, self.head_states]
        by_input = [order for orders in zip(n.nb, n.nf, n.nk, strict=True) for order in orders]
        self.layout: Indices = np.array(head + by_input)

    @cached_property
    def recipes(self) -> Indices:
        """(signal, lag, sign) of the Jacobian column for each coefficient, for the level of the
        output and of each input, and for each state of one experiment."""
        n, inputs = self.orders, list(enumerate(self.input_signals))
        rows = [(k.BY_A, lag + 1, 1) for lag in range(n.na)]
        rows += [(at + k.BY_B, n.nk[i] + j, -1) for i, at in inputs for j in range(n.nb[i])]
        rows += [(at + k.BY_F, j + 1, 1) for i, at in inputs for j in range(n.nf[i])]
        rows += [(k.BY_C, lag + 1, -1) for lag in range(n.nc)]
        rows += [(k.BY_D, lag + 1, 1) for lag in range(n.nd)]
        rows += [(k.BY_LEVEL, 0, 1), *((at + k.BY_OWN_LEVEL, 0, 1) for _, at in inputs)]
        if self.states:
            m = self.head_states
            rows += [(k.BY_STATE, lag, -1) for lag in range(m)]
            rows += [(at + k.BY_OWN_STATE, m + j, -1) for i, at in inputs for j in range(n.nf[i])]
        return np.array(rows)

    @property
    def state_recipes(self) -> Indices:
        return self.recipes[self.coefficients + 1 + len(self.b) :]

    def gains(self, theta: Vector) -> Vector:
        """Return each input's steady-state gain, infinite for an integrator."""
        own = [theta[b].sum() / (1 + theta[f].sum()) for b, f in zip(self.b, self.f, strict=True)]
        gains: Vector = np.array(own) / (1 + theta[self.a].sum())
        return gains


def monic(coefficients: Vector) -> Vector:
    """Put a 1 before a polynomial, or before each of a stack of them."""
    return np.concatenate([np.ones((*coefficients.shape[:-1], 1)), coefficients], axis=-1)

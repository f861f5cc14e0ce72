"""Which orders and delays a search tries.

It begins with all free orders equal to 1, 2, ..., at delays read from a long ARX model, and then
changes one thing at a time in the best model so far. The work is linear in the number of inputs.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from core.data.records import Data
from core.families.polynomial import start
from core.families.polynomial.guess import standardised
from core.families.polynomial.structure import Record
from core.families.roles import OrderSet
from core.numerics.regression import LEVEL, f_test
from core.numerics.signals import lagged_gram, semidefinite_factor
from core.schema.models.polynomial import BY_INPUT, ORDERS, PolynomialSpec
from core.schema.results import Candidate

MOST_ORDER, MOST_LENGTH, MOST_DELAY = 10, 40, 100

# An order's name and its input; the orders that are not by input have 0.
Key = tuple[str, int]
Point = dict[Key, int]


def _asked(model: PolynomialSpec, data: Data) -> dict[Key, int | None]:
    names = (*ORDERS[model.type], "nk")
    return {(n, i): v for n in names for i, v in enumerate(model.asked(n, len(data.inputs)))}


def _limits(model: PolynomialSpec, data: Data) -> dict[str, int]:
    rows, asked = min(map(len, data.experiments)), _asked(model, data)
    order = max(min(MOST_ORDER, rows // 20), 1)
    limits = dict.fromkeys(("na", "nc", "nd", "nf"), order)
    # With no denominator, the numerator must span the whole impulse response.
    poles = any(value != 0 for (name, _), value in asked.items() if name in ("na", "nf"))
    limits["nb"] = order if poles else max(min(MOST_LENGTH, rows // 10), 1)
    return limits | {"nk": max(min(MOST_DELAY, rows // 10), 1)}


def _delays(model: PolynomialSpec, data: Data, records: list[Record]) -> list[int]:
    """Return each input's first lag that is significant in a long ARX model."""
    stated = model.asked("nk", len(data.inputs))
    if None not in stated:
        return [delay or 0 for delay in stated]
    z, edges = standardised(data, records, centre=True)
    z = np.delete(z, start.INNOVATION, axis=0)
    m, most = len(z), _limits(model, data)["nk"]
    lags = max(min(most, data.rows // (5 * m), 1000 // m), 1)
    gram = sum(
        lagged_gram(np.ascontiguousarray(z[:, first:last]), lags) for first, last in pairwise(edges)
    )
    assert isinstance(gram, np.ndarray)
    rows, delays = data.rows - lags * len(records), []
    for i, delay in enumerate(stated, 1):
        if delay is None:
            # With this input's lags last, oldest first, each pivot is the gain from one more lag.
            own = [lag * m + i for lag in range(lags, -1, -1)]
            others = [j for j in range(1, len(gram)) if j % m != i and (j % m or j <= 20 * m)]
            order = [*others, *own, 0]
            last = semidefinite_factor(gram[np.ix_(order, order)], 1e-13)[-1]
            variance = max(last[-1] ** 2, 1e-12 * gram[0, 0]) / max(rows - len(order), 1)
            significant = np.flatnonzero(last[-2 : -len(own) - 2 : -1] ** 2 > 11 * variance)
            delay = int(significant[0]) if len(significant) else 1
            # Under feedback, what links an input to the output of its own row is the controller.
            inputs = [j for j in range(m, len(gram)) if j % m]
            if delay == 0 and f_test(gram, rows, i, inputs, list(range(m, len(gram), m))) < LEVEL:
                delay = 1
        delays.append(delay)
    return delays


def skipped_rows(model: PolynomialSpec, data: Data, records: list[Record]) -> int:
    """Return the rows that the initial state of the largest candidate could fit exactly."""
    limits, asked = _limits(model, data), _asked(model, data)
    most = {key: limits[key[0]] if value is None else value for key, value in asked.items()}
    delays = _delays(model, data, records)
    lags = [most["nb", i] + delay + 2 for i, delay in enumerate(delays)]
    return min(max([most.get(("na", 0), 0), *lags]) + most.get(("nd", 0), 0), data.rows // 4)


def next_orders(
    model: PolynomialSpec, data: Data, records: list[Record], tried: Sequence[Candidate]
) -> OrderSet | None:
    asked, limits = _asked(model, data), _limits(model, data)
    free = [key for key, value in asked.items() if value is None]
    points = [_point(candidate.orders) for candidate in tried]
    scores = [np.inf if candidate.score is None else candidate.score for candidate in tried]
    if points:
        base = points[0]
    else:
        delays = {("nk", i): delay for i, delay in enumerate(_delays(model, data, records))}
        base = {key: value or 0 for key, value in asked.items()} | delays

    # Feedthrough is tried only where the long model has found it.
    least = {key: key[0] == "nb" or (key[0] == "nk" and base[key] > 0) for key in free}

    def proposals() -> Iterator[Point]:
        ladder: list[float] = []
        for size in range(1, limits["nb"] + 1):
            rung = base | {key: min(size, limits[key[0]]) for key in free if key[0] != "nk"}
            yield rung
            ladder.append(scores[points.index(rung)])
            if size - 1 - np.argmin(ladder) >= 2:
                break
        ranked = np.argsort(scores, kind="stable")
        for move in _moves(free):
            point = dict(points[ranked[0]])
            for key, change in move.items():
                point[key] += change
            if all(least[key] <= point[key] <= limits[key[0]] for key in move):
                yield point

    return next((_orders(p, len(data.inputs)) for p in proposals() if p not in points), None)


def _moves(free: list[Key]) -> Iterator[Point]:
    """Yield changes to one order, to a numerator with its denominator, and to a delay."""
    inputs = sorted({i for name, i in free if name in BY_INPUT})
    every_b = [key for key in free if key[0] == "nb"]
    for size in (-1, 1, -2, 2):
        moves = [{("nk", i): -size, ("nb", i): size} for i in inputs]
        moves += [{("nb", i): size, ("nf", i): size} for i in inputs]
        moves += [{("nc", 0): size, ("nd", 0): size}]
        shared = dict.fromkeys([("na", 0), *every_b], size)
        moves += [shared | {("nc", 0): size}, shared, *({key: size} for key in free)]
        yield from (move for move in moves if all(key in free for key in move))


def _point(orders: OrderSet) -> Point:
    lists = {name: v if isinstance(v, list) else [v] for name, v in orders.items()}
    return {(name, i): v for name, values in lists.items() for i, v in enumerate(values)}


def _orders(point: Point, inputs: int) -> OrderSet:
    orders: OrderSet = {}
    for name in dict.fromkeys(name for name, _ in point):
        several = name in BY_INPUT and inputs > 1
        orders[name] = [point[name, i] for i in range(inputs)] if several else point[name, 0]
    return orders

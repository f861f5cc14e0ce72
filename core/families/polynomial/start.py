"""Starting values, from linear regressions on standardised signals.

A long ARX model gives the innovations and a filter that whitens the noise. Steiglitz-McBride
iterations on the whitened signals give each B/F, and Hannan-Rissanen regressions the rest.
"""

import numpy as np

from core.arrays import Indices, Matrix, Vector
from core.families.polynomial import kernels as k
from core.families.polynomial.filters import add_lagged, divide, multiply, roots_within
from core.numerics.compiled import kernel
from core.numerics.signals import dot, lagged_gram, solve_normal

# Signals are rows of one array: the output, the innovations, then the inputs. Experiments lie end
# to end between `edges`, and no filter or regression reaches across an edge.
OUTPUT, INNOVATION, FIRST_INPUT = range(3)
# The slowest pole of a guess: a time constant of 2,000 rows.
SLOWEST = 0.9995


@kernel
def regress(z: Matrix, edges: Indices, first: Indices, count: Indices) -> tuple[Vector, float]:
    """Regress z[0] on lags first[a] ≤ j < first[a] + count[a] of each z[a], and on a constant.

    Returns the coefficients by signal, then the constant; and the residuals' unbiased variance.
    """
    # A literal 0 would have `lagged_gram` compiled a second time.
    m, size, lags = len(z), 0, len(z[:0])
    for a in range(m):
        size += count[a]
        lags = max(lags, count[a] - (a > 0))
    gram, target = np.zeros((size + 1, size + 1)), np.zeros(size + 1)
    source, lag, squares, n = np.empty(size, np.int64), np.empty(size, np.int64), 0.0, 0
    for a in range(m):
        for j in range(count[a]):
            source[n], lag[n], n = a, j + (a == 0), n + 1
    # Each signal is shifted by its delay, so that a long delay costs nothing.
    skip = 0
    for a in range(1, m):
        skip = max(skip, first[a] + count[a] - 1 - lags if count[a] else 0)
    for e in range(len(edges) - 1):
        rows = edges[e + 1] - edges[e] - skip
        if rows <= lags:
            continue
        part = np.zeros((m + 1, rows))
        for a in range(m):
            delay = first[a] if a else 0
            add_lagged(part[a], 1.0, z[a, edges[e] + max(skip - delay, 0) :], max(delay - skip, 0))
        sums = np.zeros((m, lags + 1))
        for a in range(m):
            sums[a, 0] = part[a, lags:].sum()
            for j in range(lags):
                sums[a, j + 1] = sums[a, j] + part[a, lags - 1 - j] - part[a, rows - 1 - j]
        whole = lagged_gram(part[:m], lags)
        for i in range(size):
            target[i] += whole[0, lag[i] * m + source[i]]
            gram[size, i] += sums[source[i], lag[i]]
            for j in range(i + 1):
                gram[i, j] += whole[lag[i] * m + source[i], lag[j] * m + source[j]]
        target[size] += sums[0, 0]
        gram[size, size] += rows - lags
        squares += whole[0, 0]
    solution = solve_normal(gram, target, 1e-12)
    return solution, (squares - dot(solution, target)) / max(gram[size, size] - size - 1, 1.0)


@kernel
def stabilise(monic: Vector, radius: float) -> None:
    """Shrink all roots alike until they lie within `radius`."""
    work, shrink = np.empty(len(monic)), 0.998
    while not roots_within(monic, radius, work):
        for j in range(len(monic)):
            monic[j] = monic[j] * shrink ** (j + 1) if abs(monic[j]) < 1e100 else 0.0
        shrink *= shrink**0.5


@kernel
def _apply(out: Vector, x: Vector, edges: Indices, top: Vector, bottom: Vector) -> None:
    """out = (top/bottom) x in each experiment, both monic."""
    for e in range(len(edges) - 1):
        multiply(out[edges[e] : edges[e + 1]], top, x[edges[e] : edges[e + 1]])
        divide(out[edges[e] : edges[e + 1]], bottom)


@kernel
def _add(out: Vector, sign: float, x: Vector, edges: Indices, b: Vector, delay: int) -> None:
    """out += sign B x in each experiment."""
    for e in range(len(edges) - 1):
        for j in range(len(b)):
            add_lagged(out[edges[e] : edges[e + 1]], sign * b[j], x[edges[e] :], delay + j)


@kernel
def long_arx(z: Matrix, edges: Indices, layout: Indices, order: int) -> tuple[Vector, float]:
    """Fill in the innovations; return A, the B of each input, `order` long each, and a constant."""
    m = len(z) - 1
    first, count, data = np.ones(m, np.int64), np.full(m, order), np.zeros((m, z.shape[1]))
    add_lagged(data[0], 1.0, z[OUTPUT], 0)
    for i in range(m - 1):
        first[i + 1] = k.input_orders(layout, i)[2]
        add_lagged(data[i + 1], 1.0, z[FIRST_INPUT + i], 0)
    model, variance = regress(data, edges, first, count)
    for j in range(order):
        model[j] = -model[j]
    e = z[INNOVATION]
    _apply(e, z[OUTPUT], edges, model[:order], model[:0])
    for i in range(1, m):
        _add(e, -1.0, data[i], edges, model[i * order : (i + 1) * order], first[i])
    for t in range(len(e)):
        e[t] -= model[-1]
    # The first rows hold the initial state's transient and not innovations.
    for start in edges[:-1]:
        for t in range(start, min(start + order + first.max(), len(e))):
            e[t] = max(-np.sqrt(abs(variance)), min(e[t], np.sqrt(abs(variance))))
    return model, variance


@kernel
def _steiglitz_mcbride(
    u: Vector, y: Vector, edges: Indices, nb: int, nk: int, f: Vector, passes: int
) -> None:
    """Improve the F of y ≈ (B/F) u, in place."""
    data = np.empty((2, len(y)))
    first, count = np.full(2, nk), np.full(2, nb)
    count[0] = len(f)
    for _ in range(passes):
        _apply(data[0], y, edges, f[:0], f)
        _apply(data[1], u, edges, f[:0], f)
        solution, _ = regress(data, edges, first, count)
        for j in range(len(f)):
            f[j] = -solution[j]
        stabilise(f, SLOWEST)


@kernel
def fit_denominators(
    theta: Vector,
    layout: Indices,
    z: Matrix,
    edges: Indices,
    model: Vector,
    whiten: bool,
    passes: int,
) -> None:
    """Improve each F in θ, on the part of the long ARX `model`'s output due to its input."""
    inputs = len(z) - FIRST_INPUT
    order, f_at = (len(model) - 1) // (inputs + 1), layout[k.F_AT]
    a, u, y = model[:order], np.empty(z.shape[1]), np.empty(z.shape[1])
    for i in range(inputs):
        nb, nf, nk = k.input_orders(layout, i)
        if nf:
            _apply(u, z[FIRST_INPUT + i], edges, a if whiten else a[:0], a[:0])
            _apply(y, z[OUTPUT], edges, a, a[:0])
            for j in range(inputs):
                if j != i:
                    b = model[(j + 1) * order : (j + 2) * order]
                    _add(y, -1.0, z[FIRST_INPUT + j], edges, b, k.input_orders(layout, j)[2])
            if whiten:
                add_lagged(y, -1.0, z[INNOVATION], 0)
            else:
                stable = a.copy()
                stabilise(stable, 1.0)
                _apply(y, y, edges, a[:0], stable)
            _steiglitz_mcbride(u, y, edges, nb, nk, theta[f_at : f_at + nf], passes)
        f_at += nf


@kernel
def fit_rest(theta: Vector, layout: Indices, z: Matrix, edges: Indices, prefilter: Vector) -> float:
    """Set A, B, C and D in θ given each F, and return the constant in A y - Σ (B/F) u.

    The regression for A and B is on signals multiplied by the monic `prefilter`.
    """
    na, nc, nd, inputs = layout[k.NA], layout[k.NC], layout[k.ND], len(z) - FIRST_INPUT
    c, d = k.noise_model(theta, layout, False)
    data, drives = np.empty((inputs + 2, z.shape[1])), np.empty((inputs, z.shape[1]))
    first, count = np.ones(inputs + 2, np.int64), np.full(inputs + 2, na)
    _apply(data[0], z[OUTPUT], edges, prefilter, c[:0])
    f_at = layout[k.F_AT]
    for i in range(inputs):
        count[i + 1], nf, first[i + 1] = k.input_orders(layout, i)
        _apply(drives[i], z[FIRST_INPUT + i], edges, c[:0], theta[f_at : f_at + nf])
        _apply(data[i + 1], drives[i], edges, prefilter, c[:0])
        f_at += nf
    _apply(data[-1], z[INNOVATION], edges, c[:0], c[:0])
    count[-1] = nc if nd == 0 and len(prefilter) == 0 else 0
    solution, _ = regress(data[: inputs + 1 + (count[-1] > 0)], edges, first, count)
    for j in range(layout[k.F_AT]):
        theta[j] = -solution[j] if j < na else solution[j]
    v = data[0]
    _apply(v, z[OUTPUT], edges, theta[:na], c[:0])
    b_at = na
    for i in range(inputs):
        _add(v, -1.0, drives[i], edges, theta[b_at : b_at + count[i + 1]], first[i + 1])
        b_at += count[i + 1]
    constant = v.sum() / len(v)
    if nc + nd > count[-1]:
        _apply(data[1], z[INNOVATION], edges, c[:0], c[:0])
        first[1], count[0], count[1] = 1, nd, nc
        solution, _ = regress(data[:2], edges, first, count)
    for j in range(nd):
        d[j] = -solution[j]
    for j in range(nc):
        c[j] = solution[len(solution) - 1 - nc + j]
    stabilise(c, 0.99)
    return float(constant)

"""From poles and a dead time to the coefficients of a model, whose numerators are a linear fit."""

from collections.abc import Sequence

import numpy as np

from core.arrays import Matrix, Vector
from core.data.responses import Complex
from core.forms.frequency import sections
from core.forms.frequency.blocks import GAIN, OMEGA, TAU1, TAU_ZERO, ZETA, Path
from core.forms.frequency.criterion import Weighted
from core.numerics.signals import triangle
from core.schema.models.continuous import ABSENT, Block

# Two real lags that stand for a complex pair lie this factor to each side of it.
_APART = 1.2
# The lines whose rows join the triangle of a linear fit at once.
_AT_ONCE = 4096


def linear_fit(rows: Complex, target: Complex) -> Vector:
    """Return the real weights of the `rows` whose sum is nearest to `target`."""
    both = np.vstack([rows, target])
    units = np.abs(both).max(axis=1) + 1e-300
    parts = np.ascontiguousarray(both / units[:, None]).view(float).T
    if not np.isfinite(parts).all():
        return np.full(len(rows), np.nan)
    R = np.vstack([triangle(parts[at : at + _AT_ONCE]) for at in range(0, len(parts), _AT_ONCE)])
    return np.asarray(np.linalg.lstsq(R[:, :-1], R[:, -1], rcond=1e-15)[0] * units[-1] / units[:-1])


def _fitted(theta: Vector, path: Path, channel: Weighted, places: Sequence[int]) -> Vector:
    """Return the best values for `places` of θ, in which the response is linear."""
    slopes = path.with_slopes(theta, channel.lines.frequencies, np.array(places))[1]
    return linear_fit(slopes * channel.weights, channel.lines.values * channel.weights)


def put_transfer_function(
    theta: Vector, path: Path, channel: Weighted, poles: Complex, dead_time: float
) -> None:
    """Write into θ a channel of one block, or of a block for each section."""
    whole = len(path.blocks) == 1
    bottom = np.poly(poles).real[:0:-1] if whole else sections.sections_of(poles)
    theta[[at for one in path.blocks for at in one.places[one.states + 1 : -1]]] = bottom
    if (place := path.blocks[0].places[-1]) != ABSENT:
        theta[place] = dead_time
    top = [at for one in path.blocks for at in one.places[: one.states + 1] if at != ABSENT]
    theta[top] = 0.0
    theta[top] = _fitted(theta, path, channel, top)


def put_process(
    theta: Vector, path: Path, channel: Weighted, poles: Complex, dead_time: float
) -> None:
    """Write into θ the process that is nearest to having these poles, beside any integrator."""
    places, parts = path.blocks[0].places, sections.sections_of(poles)
    if places[OMEGA] != ABSENT:
        theta[places[OMEGA]] = omega = np.sqrt(parts[0])
        theta[places[ZETA]], poles = parts[1] / (2 * omega), -parts[2:].astype(complex)
    lags = np.sort(_APART ** np.sign(poles.imag) / np.abs(poles))[::-1]
    theta[places[TAU1 : TAU1 + len(lags)]] = lags
    if places[-1] != ABSENT:
        theta[places[-1]] = dead_time
    linear = [at for at in (places[GAIN], places[TAU_ZERO]) if at != ABSENT]
    theta[linear] = [1.0, 0.0][: len(linear)]
    gain, *rate = _fitted(theta, path, channel, linear)
    theta[linear] = [gain, *(one / gain for one in rate)]


def order_lags(theta: Vector, block: Block) -> None:
    """Put the longest lag of a process first."""
    places = [at for at in block.places[TAU1:OMEGA] if at != ABSENT]
    theta[places] = np.sort(theta[places])[::-1]


def modal_matrices(
    channels: Sequence[Weighted], inputs: int, poles: Complex, direct: Sequence[bool], n: int
) -> Matrix:
    """Return [[A, B], [C, D]] with n states, for channels with these common `poles`.

    Each pole's matrix of residues is a sum of terms of rank one, and each term is a state or a pair
    of them (Gilbert, 1963). Those are kept that matter most to the weighted lines.
    """
    count, upper = len(poles), poles[poles.imag >= 0]
    pairs = upper.imag > 0
    residues, energies = np.zeros((2, len(channels), len(upper)), complex)
    M = np.zeros((n + len(channels) // inputs, n + inputs))
    for k, channel in enumerate(channels):
        s, target = 1j * channel.lines.frequencies, channel.weights * channel.lines.values
        own, twin = (channel.weights / (s - one[:, None]) for one in (upper, upper.conj()))
        constant = [channel.weights] * direct[k % inputs]
        rows = np.vstack([own + twin * pairs[:, None], 1j * (own - twin)[pairs], *constant])
        found = linear_fit(rows, target)
        residues[k] = found[: len(upper)]
        residues[k, pairs] += 1j * found[len(upper) : count]
        M[n + k // inputs, n + k % inputs] = found[count:].sum()
        energies[k] = np.square(np.abs(own)).sum(axis=1) / channel.variance(target - found @ rows)
    terms = []
    for pole, residue, energy in zip(upper, residues.T, energies.real.T, strict=True):
        # Scaling the outputs and inputs is the nearest that a singular value gets to weights.
        logs = np.log(energy).reshape(-1, inputs) / 2
        left, right = np.exp(logs.mean(axis=1) - logs.mean()), np.exp(logs.mean(axis=0))
        scaled = residue.reshape(-1, inputs) * left[:, None] * right
        U, sizes, V = np.linalg.svd(scaled if pole.imag else scaled.real)
        terms += [(z, pole, z * U[:, i] / left, V[i] / right) for i, z in enumerate(sizes)]
    at = 0
    for _, pole, c, b in sorted(terms, key=lambda term: -term[0]):
        balance = np.sqrt((np.linalg.norm(c) + 1e-300) / np.linalg.norm(b))
        b, c = b * balance, c / balance
        if pole.imag and at + 2 <= n:
            x, at = slice(at, at + 2), at + 2
            M[x, x] = [[pole.real, -pole.imag], [pole.imag, pole.real]]
            M[x, n:], M[n:, x] = [b.real, b.imag], 2 * np.column_stack([c.real, -c.imag])
        elif not pole.imag and at < n:
            M[at, at], M[at, n:], M[n:, at], at = pole.real, b.real, c.real, at + 1
    for spare in range(at, n):
        M[spare, spare], M[spare, n:] = -np.abs(poles).max(), np.abs(M[:n, n:]).max(axis=0)
    return M

"""The Bode plot of a fit to responses, with the measured lines that are drawn over it."""

import numpy as np

from core.arrays import Matrix, Vector
from core.data.responses import Complex, Lines, ResponseData
from core.families.responses.family import ResponseFamily
from core.forms.frequency.blocks import Path, poles_of
from core.numerics.thinning import peaks
from core.schema.results import Band, FrequencyChannel, FrequencyResponse, Overlay, Plots
from core.uncertainty.bounds import Bounds, rounded
from core.uncertainty.propagation import Uncertainty

# All channels together keep about so many lines, and each at least so many.
_LINES, _FEWEST = 2000, 100
# A model's curve has so many points by equal ratios, so many among the lines, and these about each
# of its sharpest resonances, in half-widths.
_BY_RATIO, _AMONG_LINES, _SHARPEST = 60, 120, 30
_AROUND = np.array([-4, -1, 0, 1, 4])


def add_bode(plots: Plots, family: ResponseFamily, uncertainty: Uncertainty) -> None:
    data, theta, factor = family.data, uncertainty.theta, uncertainty.factor
    sets = {"estimation": data, "validation": family.problem.validation}
    parts = {name: one for name, one in sets.items() if isinstance(one, ResponseData)}
    grid = _grid(family, theta, [lines for one in parts.values() for lines in one.lines])
    curves = FrequencyResponse(frequencies=grid.tolist(), channels={y: {} for y in data.outputs})
    plots.frequency_response = curves
    plots.measured_responses = {part: {y: {} for y in data.outputs} for part in parts}
    most = max(_LINES // len(data.lines), _FEWEST)
    for k, ((output, name), path) in enumerate(zip(data.pairs, family.paths, strict=True)):
        magnitude, phase = _curve(path, theta, factor, grid)
        curves.channels[output][name] = FrequencyChannel(
            magnitude=magnitude.band(brief=True), phase=phase.band(brief=True)
        )
        for part, one in parts.items():
            lines = one.lines[k][one.lines[k].frequencies > 0]
            kept = lines[peaks(np.abs(lines.values), most)]
            plots.measured_responses[part][output][name] = _measured(kept, grid, phase.value)


def _grid(family: ResponseFamily, theta: Vector, lines: list[Lines]) -> Vector:
    bands = np.array([one.band for one in lines])
    every = np.concatenate([one.frequencies for one in lines])
    blocks = (block for group in family.groups for block in family.paths[group[0]].blocks)
    poles = np.concatenate([poles_of(block, theta) for block in blocks])
    pairs = poles[poles.imag > np.abs(poles.real)]
    sharp = pairs[np.argsort(np.abs(pairs.real) / pairs.imag)][:_SHARPEST, None]
    parts = [
        np.geomspace(bands.min(), bands.max(), _BY_RATIO),
        np.quantile(every, np.linspace(0, 1, _AMONG_LINES)),
        (sharp.imag + sharp.real * _AROUND).ravel(),
    ]
    return np.unique(np.concatenate(parts).clip(bands.min(), bands.max()))


def _curve(path: Path, theta: Vector, factor: Matrix, grid: Vector) -> tuple[Bounds, Bounds]:
    """Return the magnitude and the phase, whose bands are those of the response's linear part."""
    entries = np.unique([at for block in path.blocks for at in block.places if at >= 0])
    response, slopes = path.with_slopes(theta, grid, entries)
    moves: Complex = factor[entries][:, factor[entries].any(axis=0)].T @ (slopes / response)
    size, angle = (np.linalg.norm(part, axis=0) for part in (moves.real, moves.imag))
    magnitude = Bounds.normal(np.abs(response), np.abs(response) * size)
    np.maximum(magnitude.lower, 0.0, out=magnitude.lower)
    lag = path.dead_time(theta) * grid
    phase = np.unwrap(np.nan_to_num(np.angle(response * np.exp(1j * lag))))
    phase -= 2 * np.pi * (phase[0] > 0.5 * np.pi + 0.1) + lag
    return magnitude, Bounds.normal(np.degrees(phase), np.degrees(angle))


def _measured(lines: Lines, grid: Vector, phase: Vector) -> Overlay:
    """Each phase is given within half a turn of the model's."""
    near = np.interp(lines.frequencies, grid, phase)
    own = near + (np.angle(lines.values, deg=True) - near + 180) % 360 - 180
    curves = np.array([lines.frequencies, np.abs(lines.values), own], float)
    frequencies, size, own = (rounded(curve[None])[0] for curve in curves)
    return Overlay(frequencies=frequencies, magnitude=Band(value=size), phase=own)

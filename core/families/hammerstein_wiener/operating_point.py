"""The whole plant, curves included, linearised where a steady input holds it."""

from dataclasses import replace

import numpy as np

from core.arrays import Matrix, Vector
from core.families.hammerstein_wiener.layout import Layout
from core.problem.problem import Problem
from core.schema.methods.base import LinearAnalysisSpec
from core.schema.results import Result
from core.systems.plants import Plants


def operating_inputs(problem: Problem) -> Vector:
    """Return the inputs that an analysis asks for, and the means of the others."""
    method = problem.method
    asked = method.operating_point if isinstance(method, LinearAnalysisSpec) else {}
    means = zip(problem.data.inputs, _mean_input(problem), strict=True)
    return np.array([asked.get(name, mean) for name, mean in means])


def _mean_input(problem: Problem) -> Vector:
    """Return the mean input of the data that were fitted; with none, of the job's, or zeros."""
    if problem.fit is None or problem.method.estimates:
        return problem.data.input_moments[0]
    fit = problem.fit.result
    stated = fit.operating_point or {}
    return np.array(
        [stated.get(name, _from_level(fit, j, name)) for j, name in enumerate(problem.data.inputs)]
    )


def _from_level(fit: Result, j: int, name: str) -> float:
    """A fit of an earlier release records only the mean of f(u), so this is the input there."""
    level = (fit.system and fit.system.input_offset[j]) or 0.0
    if fit.nonlinearities is None or (curve := fit.nonlinearities.inputs.get(name)) is None:
        return level
    return curve.x[int(np.nanargmin(np.abs(np.array(curve.value, float) - level)))] or 0.0


def _slopes(layout: Layout, thetas: Matrix, u: Vector, settles: bool) -> tuple[Matrix, Matrix]:
    """Return f'(u), (models, nu), and g'(z), (models, ny), where z is steady under u.

    A block that never `settles` is taken at the level of z.
    """
    points = [np.full(len(thetas), u[curve.signal]) for curve in layout.inputs]
    v, before = np.transpose(
        [curve.at_each(thetas, x) for curve, x in zip(layout.inputs, points, strict=True)],
        (1, 2, 0),
    )
    z = np.zeros((len(thetas), len(layout.outputs)))
    if len(layout.level):
        v = v - thetas[:, layout.input_level]
        z += thetas[:, layout.level[[curve.signal for curve in layout.outputs]]]
    if settles:
        z += np.einsum("mij,mj->mi", layout.plants(thetas).gains(), v)
    after = [curve.at_each(thetas, x)[1] for curve, x in zip(layout.outputs, z.T, strict=True)]
    return before, np.transpose(after)


def linearised(layout: Layout, thetas: Matrix, u: Vector, settles: bool) -> Plants:
    """Return g'(z) G f'(u) for each row of `thetas`, where G is the linear block."""
    block, (before, after) = layout.plants(thetas), _slopes(layout, thetas, u, settles)
    right, left = before[:, None], after[:, :, None]
    return replace(block, B=block.B * right, C=left * block.C, D=left * block.D * right)

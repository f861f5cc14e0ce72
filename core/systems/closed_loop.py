"""The step responses of a feedback loop, for many plants under one controller."""

import numpy as np

from core.arrays import Array, Indices, Matrix, Vector
from core.numerics.compiled import kernel
from core.systems.plants import Plants

# After a unit step in the set point: the output and the plant's input. After a unit step that is
# added to that input: the output.
CURVES = ("setpoint", "control", "disturbance")


def closed_loop_steps(plants: Plants, top: Vector, bottom: Vector, rows: Indices) -> Array:
    """Return the `CURVES` at the rising `rows`, as (models, rows, 3).

    The plants have one input and one output, and u = K (r - y) for K in falling powers of z.
    """
    models, out = len(plants.A), np.empty((len(plants.A), len(rows), len(CURVES)))
    delays = np.zeros(models, np.int64) + np.ravel(0 if plants.delays is None else plants.delays)
    A, b, c, d = (
        np.array(part, order="C")
        for part in (plants.A, plants.B[:, :, 0], plants.C[:, 0], plants.D[:, 0, 0])
    )
    top = np.r_[np.zeros(len(bottom) - len(top)), top]
    _simulate(A, b, c, d, delays, top / bottom[0], bottom / bottom[0], rows, out)
    return out


@kernel
def _simulate(
    A: Array, b: Matrix, c: Matrix, d: Vector, delays: Indices,
    top: Vector, bottom: Vector, rows: Indices, out: Array,
) -> None:  # fmt: skip
    """The controller runs in transposed direct form, and `held` is its state."""
    n, inputs = A.shape[1], np.empty(rows[-1] + 1)
    for model in range(len(A)):
        delay, through = delays[model], d[model]
        for load in range(2):
            x, held, kept = np.zeros((2, n)), np.zeros(len(top)), 0
            for t in range(len(inputs)):
                now, y, setpoint = t % 2, 0.0, 1 - load
                for i in range(n):
                    y += c[model, i] * x[now, i]
                if delay == 0:
                    y = (y + through * (top[0] * setpoint + held[0] + load)) / (
                        1 + through * top[0]
                    )
                elif t >= delay:
                    y += through * inputs[t - delay]
                u = top[0] * (setpoint - y) + held[0]
                for i in range(1, len(top)):
                    held[i - 1] = top[i] * (setpoint - y) - bottom[i] * u + held[i]
                inputs[t] = u + load
                arrived = inputs[t - delay] if t >= delay else 0.0
                for i in range(n):
                    value = b[model, i] * arrived
                    for j in range(n):
                        value += A[model, i, j] * x[now, j]
                    x[1 - now, i] = value
                if t == rows[kept]:
                    out[model, kept, 2 * load] = y
                    if not load:
                        out[model, kept, 1] = u
                    kept += 1

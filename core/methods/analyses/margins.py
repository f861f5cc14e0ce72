"""The `margins` job."""

import numpy as np

from core.arrays import Array, Mask, Matrix
from core.families.roles import Linear
from core.methods.analyses.quantities import summaries
from core.methods.base import Analysis, Context, Outcome, Seed
from core.problem.source import Draws
from core.schema.methods.decisions import MarginsSpec, Requirements
from core.schema.results import Message, Result
from core.systems.margins import DELAY, LOWER_GAIN, NAMES, STABLE, margins
from core.uncertainty.propagation import uncertainty_of


class Margins(Analysis):
    def result(self, state: Seed, draws: Draws | None) -> Outcome:
        spec, data, family = self.problem.method, self.problem.data, self.family
        assert isinstance(spec, MarginsSpec) and isinstance(family, Linear)
        uncertainty = uncertainty_of(self.problem).without(family.parameters.nuisance)
        family.plant(uncertainty.theta)
        bottom = np.trim_zeros(np.array(spec.controller.denominator), "f")
        top = np.concatenate([np.zeros(len(bottom)), spec.controller.numerator])[-len(bottom) :]

        def of_loops(thetas: Matrix) -> Matrix:
            found = margins(*family.transfer(thetas, *spec.loop(data)), top, bottom)
            found[:, DELAY] *= data.sample_time
            return found

        found = uncertainty.sample(of_loops, Context(state.seed).rng())
        named, warnings = summaries(
            NAMES, uncertainty, lambda thetas: _existing(of_loops(thetas)), lambda: _existing(found)
        )
        result = Result(uncertainty=uncertainty.kind, warnings=warnings)
        for name, summary in named.items():
            setattr(result, name, summary)
        found = found.reshape(-1, STABLE + 1)
        known = uncertainty.kind == "none" or any(s.std is not None for s in named.values())
        known = known or all(s.value is None for s in named.values())
        stable = found[:, STABLE] == 1
        result.probability_stable = float(stable.mean()) if known else None
        met = None if spec.require is None or not known else stable & _meets(found, spec.require)
        result.probability_met = None if met is None else float(met.mean())
        if stable.mean() < 0.5:
            message = (
                "The closed loop is unstable. The gain margins are the ends of the nearest range "
                "of stable gains, if there is one. Check the sign of the controller: u = -K y."
            )
            result.warnings.append(Message(code="unstable_loop", message=message))
        return Outcome(result)


def _existing(found: Array) -> Array:
    """Return the margins alone, NaN where there is none."""
    values = found[..., : len(NAMES)].copy()
    values[np.isinf(values)] = np.nan
    values[..., LOWER_GAIN][values[..., LOWER_GAIN] == 0] = np.nan
    return values


def _meets(found: Matrix, require: Requirements) -> Mask:
    met = np.ones(len(found), bool)
    for name, values in zip(NAMES, found.T, strict=False):
        if (limit := getattr(require, name)) is not None:
            met &= (
                values <= limit
                if name in ("lower_gain_margin", "peak_sensitivity")
                else values >= limit
            )
    return met

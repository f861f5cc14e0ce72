"""The first, rough stage of multiple shooting."""

import numpy as np
from scipy import signal

from core.forms.nonlinear.shooting import Shooting
from core.methods.base import Context
from core.methods.choice import estimator_for
from core.problem.resolve import resolve
from core.schema.job import JobSpec
from tests.equations.models import equations, job


@np.errstate(all="ignore")
def test_a_state_that_the_pieces_hardly_show_moves_by_no_more_than_its_size(local, monkeypatch):
    rng = np.random.default_rng(0)
    u = rng.standard_normal(400)
    y = signal.lfilter([0, 1], [1, -0.4], u) + 0.1 * rng.standard_normal(400)
    states = {"x": ("0", "a*x + u"), "z": ("0", "0.3*z + u")}
    spec = job(local, {"u": u, "y": y}, equations({"a": 0.2}, states, {"y": "x + 1e-4*z"}), "pe")

    def largest_move():
        estimator = estimator_for(resolve(JobSpec.model_validate(spec), local))
        phase = estimator.phases[0]
        first = phase.begin(estimator.first_start(Context(0)))
        second = phase.iterate(first)
        assert second.cost < first.cost
        return np.abs(second.point - first.point).max() / np.abs(first.point).max()

    assert largest_move() < 1
    # Without the rule, the same step fits noise with that state.
    chart = Shooting.chart
    monkeypatch.setattr(Shooting, "chart", lambda *args: chart(*args)._replace(reach=None))
    assert largest_move() > 10

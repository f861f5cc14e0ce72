"""A job goes on, or starts again, when an upgrade makes some of its checkpoints stale."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from core import local
from core.errors import JobError
from core.jobs.checkpoint import Checkpoint, Metadata
from core.jobs.codec import StaleError
from core.jobs.run import Run
from core.methods import base, choice
from core.methods.estimator import Entrant
from core.methods.mcmc import sampler
from core.methods.mcmc.chain import Chain
from core.methods.mcmc.states import Supervising
from core.state import State
from tests.mcmc import posteriors
from tests.plants import BJ, box_jenkins, job

COLUMNS = box_jenkins(np.random.default_rng(0), 200)
SERIES = posteriors.hidden_record(np.random.default_rng(0))


def upgrading(monkeypatch, change, when):
    """Return a runner that loads a run for each step, and calls `change` first if `when` holds."""

    def load(spec, source, checkpoint, **more):
        if when(checkpoint=checkpoint, **more):
            change()
        return Run(spec, source, checkpoint, **more)

    monkeypatch.setattr(local, "Run", load)
    monkeypatch.setattr(sampler, "_STEP_VALUES", 1500)
    return local.Local(resume=True)


def at_loads(*numbers):
    count = itertools.count()
    return lambda **_: next(count) in numbers


def once_drawn(count):
    """Hold once, when the first chain has so many draws."""
    times = itertools.count()

    def when(draws, **_):
        return draws.chains and sum(map(len, draws.chains[0])) >= count and next(times) == 0

    return when


def restamp(monkeypatch, kind):
    return lambda: monkeypatch.setattr(kind, "version", kind.version + 1, raising=False)


def test_a_state_whose_fields_have_changed_is_stale_even_at_the_same_version(monkeypatch):
    saved = Checkpoint(Metadata(), base.Seed(3)).to_bytes()
    assert Checkpoint.from_bytes(saved).state == base.Seed(3)

    @dataclass
    class Seed(State):
        key: int

    monkeypatch.setattr(base, "Seed", Seed)
    with pytest.raises(StaleError):
        Checkpoint.from_bytes(saved)


@pytest.mark.parametrize("load", [1, 2, 4])
def test_several_starts_begin_again_wherever_they_were(monkeypatch, load):
    def fit(runner):
        result = runner.run(job(runner.upload(COLUMNS), BJ, ["u"], type="pe", starts=3))
        return result.model_dump(exclude={"timing"})

    whole = fit(local.Local())
    again = fit(upgrading(monkeypatch, restamp(monkeypatch, Entrant), at_loads(load)))
    assert Entrant.version == 2
    np.testing.assert_equal(again, whole)


def test_a_job_begins_again_if_another_algorithm_is_now_chosen(monkeypatch):
    def fit(runner):
        model = {"type": "state_space", "order": 2}
        return runner.run(job(runner.upload(COLUMNS), model, ["u"], type="pe", starts=2))

    def change():
        monkeypatch.setattr(choice, "_GAUSS_NEWTON_SIZE", 0)

    before = fit(local.Local())
    upgraded, after = fit(upgrading(monkeypatch, change, at_loads(2))), fit(local.Local())
    assert upgraded.algorithm != before.algorithm
    np.testing.assert_equal(*(one.model_dump(exclude={"timing"}) for one in (upgraded, after)))


def assert_right(runner):
    result = posteriors.sample(runner, SERIES, posteriors.HIDDEN_MATRICES, chains=2, draws=3000)
    assert result.converged and "upgraded" in [note.code for note in result.notes]
    assert [sum(map(len, chain)) for chain in runner.fits["job-0"].draws.chains] == [3000, 3000]
    points, weights = posteriors.hidden_posterior(SERIES["y"])
    for name, values in points.items():
        posteriors.assert_matches(result.parameters[f"{name.upper()}[0,0]"], values, weights)


@pytest.mark.parametrize("kind", [Chain, Supervising])
def test_chains_go_on_if_only_their_states_or_only_the_leads_have_changed(monkeypatch, kind):
    assert_right(upgrading(monkeypatch, restamp(monkeypatch, kind), once_drawn(1000)))


@pytest.mark.parametrize("gap", [3, 12, 25])
def test_chains_go_on_through_a_second_upgrade(monkeypatch, gap):
    first, later = once_drawn(1000), []

    def when(**more):
        if first(**more):
            later.append(at_loads(0, gap))
        return later and later[0]()

    assert_right(upgrading(monkeypatch, restamp(monkeypatch, State), when))
    assert State.version == 3


def test_a_chain_that_drew_the_initial_state_of_a_series_goes_on_drawing_it(monkeypatch):
    """The first release left `"auto"` alone, which is a fitted state."""
    from core.schema.models.polynomial import PolynomialSpec

    settled = PolynomialSpec.settled
    monkeypatch.setattr(PolynomialSpec, "settled", lambda model, *_: model)

    def upgrade():
        restamp(monkeypatch, State)()
        monkeypatch.setattr(PolynomialSpec, "settled", settled)

    runner = upgrading(monkeypatch, upgrade, once_drawn(100))
    result = posteriors.sample(runner, SERIES, {"type": "arx", "na": 1}, chains=2, draws=1000)
    assert "upgraded" in [note.code for note in result.notes]
    assert "x0[0]" in result.parameters


def test_draws_are_never_joined_to_those_of_other_parameters(monkeypatch):
    drawn = once_drawn(100)

    def when(draws, **_):
        if upgrade := drawn(draws):
            draws.names = ["gone", *draws.names[1:]]
        return upgrade

    runner = upgrading(monkeypatch, restamp(monkeypatch, State), when)
    with pytest.raises(JobError, match="draws are kept"):
        posteriors.sample(runner, COLUMNS, BJ, draws=1000)

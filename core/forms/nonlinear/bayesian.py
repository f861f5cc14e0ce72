"""A model in the nonlinear form as the samplers see it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from core.arrays import Indices, Mask, Matrix, Vector
from core.errors import JobError
from core.forms.bayesian import Bayesian, Likelihood, Paths, SampledParameters, weak_normal
from core.forms.density import Density, Entry
from core.forms.linear_gaussian.form import LinearGaussian
from core.forms.linear_gaussian.sampling import likelihood_of
from core.forms.nonlinear import conditional, densities
from core.forms.nonlinear.form import Nonlinear
from core.forms.nonlinear.forward_density import chain_likelihood
from core.forms.nonlinear.joint import has_joint, inverse, joint
from core.forms.nonlinear.paths import draw_paths
from core.forms.nonlinear.proposal import proposal
from core.forms.nonlinear.pulls import fitted_tuning, untuned
from core.forms.nonlinear.timeline import constants
from core.language.chain import chain_of
from core.language.distributions import Prior
from core.language.graph import Node, ordered
from core.language.model import Model, arguments
from core.numerics.codegen.native import padded
from core.schema.links import sized_by_children
from core.schema.methods import Method
from core.schema.methods.em import EmSpec
from core.schema.methods.pe import PeSpec
from core.schema.models.graph_checks import edge_parameters
from core.schema.theta import Parameters

_MONOTONIC = {"+", "-", "neg", "exp", "log", "log1p", "sqrt", "tanh", "atan", "sinh", "asinh"}


class NonlinearBayesian(Bayesian):
    """`linear` is the same model in the linear Gaussian form, if it has one."""

    def __init__(self, form: Nonlinear, parameters: Parameters, linear: LinearGaussian | None):
        super().__init__(parameters)
        self._form, self._model, self._linear = form, form.model, linear
        # Whether the states can be summed over, or have no noise.
        self._exact = bool(linear or not form.model.has_process_noise or chain_of(form.model))
        # Compiled code is valid only while these live.
        self._code: list[Any] = []

    @cached_property
    def _edged(self) -> bool:
        """Whether the density has cliffs that move with θ or with the states."""
        bounded = any(law.name == "uniform" for law in self._model.outputs)
        return bounded or bool(self.parameters.free[edge_parameters(self._model)].any())

    @cached_property
    def _one_mode(self) -> bool:
        """Whether the states are unlikely to have several modes, which NUTS could not cross."""
        return has_joint(self._model) and not self._edged and _is_monotonic(self._model)

    def optimiser(self, sampler: str) -> Method | None:
        p = self.parameters
        if self._exact:
            return PeSpec(type="pe")
        # NUTS finds a single mode sooner than EM, which would then only scale default priors.
        if p.stated[p.free].all() and self._one_mode and sampler in ("auto", "nuts"):
            return None
        return (
            None if p.free[edge_parameters(self._model)].any() else EmSpec(type="em", tolerance=0.5)
        )

    def default_priors(self, sampled: SampledParameters) -> list[Prior | None]:
        """Only the user's value and the estimate can tell a parameter's units."""
        sizes = np.fmax.reduce([np.abs(self.parameters.given), np.abs(sampled.theta), sampled.std])
        sizes = sized_by_children(self.parameters, self.unseen, sampled.theta, sizes)
        return [weak_normal(0.0, size or 1.0, 0.0) for size in sizes]

    @property
    def unseen(self) -> Mask:
        read = set(self._model.nodes)
        return self.parameters.free & [x not in read for x in self._model.parameters]

    def preferred(self, theta: Vector) -> tuple[str, ...]:
        if self._exact:
            return ("metropolis",) if self._edged else ("metropolis", "nuts")
        particles = ("pmmh",) if self._edged or self._model.memory is None else ("pmmh", "pgas")
        return ("nuts", *particles) if self._one_mode else particles

    def _density(
        self, entry: Entry, theta: Vector, code: Indices, count: int, *own: Any
    ) -> Density:
        sizes = np.array([len(theta), len(self._model.states), count])
        arrays = [code, self._form.constants(theta), self._form.timeline.signals, sizes, *own]
        return Density(entry, len(theta), arrays)

    @property
    def _step_cost(self) -> float:
        return len(self._form.timeline) * (5 + 0.5 * len(self._model.nodes))

    def exact(self, theta: Vector) -> Likelihood | None:
        if self._linear:
            return likelihood_of(self._linear)
        if chain_of(self._model):
            free = np.flatnonzero(self.parameters.free)
            found, code = chain_likelihood(self._form, theta, free, not self._edged)
            self._code.append(code)
            return found
        return None if self._model.has_process_noise else self._joint(theta)

    def differentiable(self, theta: Vector) -> Likelihood | None:
        found = self.exact(theta) or self._joint(theta)
        return found if found and found.smooth else None

    def log_likelihood(self, theta: Vector) -> float | None:
        known = self._linear or not (self._model.has_process_noise or self._model.has_random_start)
        return super().log_likelihood(theta) if known or chain_of(self._model) else None

    def _joint(self, theta: Vector) -> Likelihood | None:
        model, form, signals = self._model, self._form, self._form.timeline.signals
        if not has_joint(model):
            return None
        self._code.append(passes := joint(model))
        steps, n, width, size = len(signals), len(model.states), len(passes.latent), len(theta)
        random = np.array(
            [[laws[i].random for i in passes.latent] for laws in (model.initial, model.transition)],
            bool,
        )
        used = np.flatnonzero(np.where(signals[:, :1] != 0, random[0], random[1]))
        tuning, lanes, pulls = untuned(steps, width), padded(steps), passes.pulls
        functions = passes.functions + (pulls.functions if pulls else ())
        stiff = constants(passes.model, np.pad(theta, (0, 2 * width)), form.data.sample_time)
        arrays: list[Any] = [np.array([function.address for function in functions]), stiff, signals]
        arrays += [np.array([size, n, 0]), np.zeros((steps, width)), used, tuning]
        arrays += map(np.zeros, [(steps, width), (steps + 1, n), (steps, n)])
        arrays += [
            np.zeros(2 * n + (1 + width) * size),
            np.pad(signals, ((0, lanes - steps), (0, 0))).T,
        ]
        arrays += map(np.zeros, [(n + 4 * width, lanes), (n + len(passes.sums), lanes)])
        arrays += [passes.sums, pulls.entries if pulls else np.empty(0, np.int64)]
        arrays += [np.zeros(width * size), np.zeros(size + width)]
        return Likelihood(
            Density(densities.joint, len(theta) + len(used), arrays),
            self._step_cost,
            smooth=not self._edged,
            hidden=np.zeros(len(used)),
            spread=np.ones(len(used)),
            has_mode=not model.has_process_noise,
            tuning=tuning.reshape(-1)[: None if model.has_process_noise else 0],
        )

    def tuned(self, theta: Vector, key: int) -> Vector:
        return fitted_tuning(self._form, joint(self._model).latent, theta, key).ravel()

    def estimated(self, theta: Vector, particles: int) -> Likelihood | None:
        if not (self._model.has_process_noise or self._model.has_random_start):
            return None
        self._code.append(moves := proposal(self._model))
        density = self._density(densities.estimated, theta, moves.code, particles)
        cost = self._step_cost * (10 + 0.3 * particles)
        return Likelihood(density, cost, smooth=False, has_mode=False, particles=particles)

    @property
    def lasting_counts(self) -> Nonlinear | None:
        """The form, if its states are counts that never forget, as an epidemic's do."""
        lasting = self._model.has_counts and self._model.memory is None and not self._exact
        return self._form if lasting else None

    def paths(self, theta: Vector, particles: int) -> Paths | None:
        model, steps, n = self._model, len(self._form.timeline), len(self._model.states)
        if not model.has_process_noise:
            return None
        passes = conditional.complete_functions(model, tuple(self.parameters.free.tolist()))
        moves = proposal(model, guide=False)
        self._code += [moves, passes, helpers := conditional.helpers(model)]
        path, lanes, size = np.zeros((steps + 1, n)), padded(particles), len(theta)
        # A deterministic state that never forgets ties a path to its parents to the very end.
        reach = steps if model.memory is None else model.memory + 1
        own = np.array([helpers[0].address, helpers[1].address, reach])
        work = np.zeros((steps, n + 1, lanes)), np.zeros((steps, lanes), np.int64)
        refresh = self._density(conditional.refresh, theta, moves.code, particles, own, path, *work)
        code, sums = np.array([f.address for f in passes]), np.zeros(n + 1 + size)
        density = self._density(densities.complete, theta, code, 0, path, sums)
        likelihood = Likelihood(density, 2 * self._step_cost, smooth=True, has_mode=False)
        cost = self._step_cost * (30 + 0.6 * particles) * (1 + reach / 4)
        return Paths(likelihood, refresh, cost, path, self._first_path)

    def latent_paths(self, theta: Vector, particles: int) -> Paths | None:
        found, whole = self.paths(theta, particles), self._joint(theta)
        if found is None or whole is None or not whole.smooth:
            return None
        self._code.append(undo := inverse(self._model))
        parts = [whole.density, found.refresh]
        arrays = [np.array([*(part.handle for part in parts), undo.address]), found.path]
        refresh = Density(densities.redrawn, len(whole.density.point), arrays, parts)
        return replace(found, likelihood=whole, refresh=refresh)

    def _first_path(self, theta: Vector, key: int) -> Matrix | None:
        for count in (200, 2000):
            if count * len(self._form.timeline) <= 2e7 or count == 200:
                run = self._form.filter(theta, key, count, history=True)
                if run.failed is None:
                    return draw_paths(self._form, theta, run, key + 1, 1, 0)[:, :, 0]
        return None

    def impossible(self, point: Vector) -> JobError:
        theta = point[: self.parameters.size]
        run = self._form.filter(theta, 0, 200)
        return super().impossible(point) if run.failed is None else self._form.failure(run, theta)


def _is_monotonic(model: Model) -> bool:
    """Whether the states reach every law through monotonic operations alone."""
    reached: set[Node] = set(model.states)
    for node in ordered(arguments(model.laws)):
        if count := sum(arg in reached for arg in node.args):
            scaled = count == 1 and (node.op == "*" or (node.op == "/" and node.args[0] in reached))
            if not (scaled or node.op in _MONOTONIC):
                return False
            reached.add(node)
    return True

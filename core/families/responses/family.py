"""A continuous model bound to measured frequency responses."""

import pkgutil
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.linalg

from core.arrays import Indices, Mask, Matrix, Vector, row_norms
from core.data.responses import Complex, ResponseData
from core.families.base import RngFactory
from core.families.continuous.realisation import Realisation
from core.families.responses.bayesian import ResponsePosterior
from core.families.responses.trials import first_weights
from core.families.roles import Linear, WithPriors
from core.forms.frequency.blocks import OMEGA, TAU1, Coefficients, Path, limits, poles_of
from core.forms.frequency.criterion import Weighted
from core.forms.frequency.information import triangle_of
from core.forms.frequency.noise import noises
from core.problem.problem import Problem
from core.schema.models.continuous import ABSENT, PROCESS, STATE_SPACE, ContinuousSpec
from core.schema.models.state_space_freedom import has_free_basis
from core.schema.results import Message
from core.systems.continuous import ContinuousPlants
from core.systems.linear import LinearSystem
from core.uncertainty.propagation import Uncertainty
from core.wording import listed

# A further start moves each entry by about this share of itself.
_SCATTER = 0.2
# Two lags that are so many standard errors apart are about three from being one double pole.
_APART = 12.0


class ResponseFamily(Linear, WithPriors):
    """Each channel has a `path`. Those in one of the `groups` share their coefficients, and the
    groups are fitted apart. `variances` are the places in θ of the channels' noise."""

    data: ResponseData

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        model, data, layout = problem.model, self.data, self.parameters
        assert isinstance(model, ContinuousSpec) and isinstance(data, ResponseData)
        blocks, self.stable = model.blocks(data, layout), model.stable
        self._realisation = Realisation(blocks, model.waits(data))
        self.paths: list[Path] = []
        for i, j in np.ndindex(len(data.outputs), len(data.inputs)):
            own = [one for one in blocks if i in one.outputs and j in one.inputs]
            self.paths.append(Path(own, i - own[0].outputs.start, j - own[0].inputs.start))
        every, self.shares_states = range(len(self.paths)), blocks[0].kind == STATE_SPACE
        self.groups = [list(every)] if self.shares_states else [[k] for k in every]
        self.variances = layout.indices("response_variance").ravel()
        self.order = self._realisation.order
        self._system: tuple[bytes, LinearSystem] | None = None

    def continuous(self, thetas: Matrix) -> ContinuousPlants:
        return self._realisation.plants(thetas)

    def system(self, theta: Vector) -> LinearSystem:
        """Nothing is known of the noise in time."""
        if self._system is None or self._system[0] != theta.tobytes():
            m, p = len(self.data.inputs), len(self.data.outputs)
            rest = np.full((p, p), np.nan), np.zeros(m), np.zeros(p)
            sampled = self.continuous(theta[None]).system(self.data.sample_time, *rest)
            self._system = theta.tobytes(), sampled
        return self._system[1]

    def dynamics(self, theta: Vector) -> LinearSystem:
        return self.system(theta)

    def responses(self, theta: Vector, data: ResponseData) -> list[Complex]:
        """Return each channel's response at the lines of these data."""
        pairs = zip(self.paths, data.lines, strict=True)
        return [path.response(theta, lines.frequencies) for path, lines in pairs]

    def alone(self, channel: int) -> Self:
        """Return a channel that shares no states as a plant of its own, with the same θ."""
        view, (output, name), first = copy(self), self.data.pairs[channel], range(1)
        view.data, view._system = replace(self.data, inputs=(name,), outputs=(output,)), None
        blocks = [one._replace(outputs=first, inputs=first) for one in self.paths[channel].blocks]
        view._realisation = Realisation(blocks, [0.0])
        return view

    def places(self, group: Sequence[int]) -> Indices:
        """Return the places in θ of a group's coefficients."""
        found = {at for block in self.paths[group[0]].blocks for at in block.places}
        return np.array(sorted(found - {ABSENT}))

    @cached_property
    def bounds(self) -> tuple[Vector, Vector]:
        """The layout's bounds, within the `limits` of the blocks unless those exclude them."""
        layout, bands = self.parameters, np.array([lines.band for lines in self.data.lines])
        least, most = np.full(layout.size + 1, -np.inf), np.full(layout.size + 1, np.inf)
        for block in (block for group in self.groups for block in self.paths[group[0]].blocks):
            least[block.places], most[block.places] = limits(block, (bands.min(), bands.max()))
        lower, upper = layout.lower, layout.upper
        return least[:-1].clip(lower, upper), most[:-1].clip(lower, upper)

    def is_open(self, group: Sequence[int]) -> bool:
        """Whether the user has put no value, bound or prior on a group's coefficients."""
        layout, places = self.parameters, self.places(group)
        delays = [block.places[-1] for block in self.paths[group[0]].blocks]
        floor = np.where(np.isin(places, delays), 0.0, -np.inf)
        bounded = (layout.lower[places] > floor) | (layout.upper[places] < np.inf)
        return not (bounded | ~np.isnan(layout.given[places])).any()

    @cached_property
    def guess(self) -> Vector:
        """What the search has found, with no regard to the user's values and bounds."""
        assert self.problem.start is not None
        return np.array(self.problem.start.theta)

    def criterion(
        self, group: Sequence[int], theta: Vector, entries: Indices | None = None
    ) -> Coefficients:
        """Return the criterion over those `entries`, by default all that are estimated."""
        entries = self.entries(group) if entries is None else entries
        channels, paths = [self.weighted[k] for k in group], [self.paths[k] for k in group]
        return Coefficients(channels, paths, theta, entries, self.bounds, self.stable)

    @cached_property
    def weighted(self) -> list[Weighted]:
        """The channels with the weights of the fit, which follow from the errors of the `guess`."""
        start, lines = self.problem.start, self.data.lines
        assert start is not None
        channels = list(map(Weighted, lines, first_weights(lines)))
        for group in self.groups:
            if not all(start.equal_weights[k] or lines[k].std is not None for k in group):
                entries = np.setdiff1d(self.places(group), np.flatnonzero(self.guess == 0))
                paths = [self.paths[k] for k in group]
                # The second round has the leverages of about the right weights.
                for _ in range(2):
                    own = [channels[k] for k in group]
                    criterion = Coefficients(own, paths, self.guess, entries, self.bounds, False)
                    for k, noise in zip(group, noises(criterion, self.guess[entries]), strict=True):
                        channels[k] = Weighted(lines[k], noise.weights)
        return channels

    @cached_property
    def basis(self) -> Mask:
        """The entries of θ that depend on a free state basis."""
        mask = np.zeros(self.parameters.size, bool)
        for name in "ABC" if self.shares_states and has_free_basis(self.parameters) else "":
            mask[self.parameters.slices[name]] = True
        return mask

    def entries(self, group: Sequence[int]) -> Indices:
        """Return the places in θ of the coefficients that are estimated for a group."""
        places = self.places(group)
        return self._chart if self.basis.any() else places[self.parameters.free[places]]

    @cached_property
    def _chart(self) -> Indices:
        """The entries that move a state space of free basis every way, and its basis in none. They
        are the most independent of B, C, D and of what is not zero in A."""
        layout, theta, (group,) = self.parameters, self._first, self.groups
        places, A = self.places(group), layout.indices("A")
        moved = np.setdiff1d(places[layout.free[places]], A[theta[A] == 0])
        R = triangle_of(self.criterion(group, theta, moved), theta[moved])
        order = scipy.linalg.qr(R / (np.linalg.norm(R, axis=0) + 1e-300), pivoting=True)[2]
        return np.sort(moved[order[: layout.free[places].sum() - A.size]])

    @cached_property
    def _first(self) -> Vector:
        """The user's values stand in for the guess, except free ones in a group that they spoil."""
        layout = self.parameters
        stated = layout.impose(self.guess)
        theta = np.where(layout.free, self.guess.clip(*self.bounds), stated)
        for group in self.groups:
            places = self.places(group)
            if (stated[places] != theta[places]).any():
                moved = places[layout.free[places]]
                criterion = self.criterion(group, theta, moved)
                whole = not np.isnan(layout.given[moved]).any()
                own, guessed = (criterion.cost(one[moved]) for one in (stated, theta))
                if own < (np.inf if whole and not layout.inherited.any() else guessed):
                    theta[moved] = stated[moved]
        return theta

    def start(self, index: int, make_rng: RngFactory) -> Vector:
        if not index:
            return self._first
        moved = self._first * np.exp(_SCATTER * make_rng().standard_normal(len(self._first)))
        return np.where(self.parameters.free, moved.clip(*self.bounds), self._first)

    def checks(self, uncertainty: Uncertainty) -> list[Message]:
        """Near a multiple pole, a lag moves as a root of the noise, which no curvature shows."""
        theta, std, close = uncertainty.theta, row_norms(uncertainty.factor), list[str]()
        for block in (path.blocks[0] for path in self.paths if uncertainty.kind == "asymptotic"):
            lags = [at for at in block.places[TAU1:OMEGA] if at != ABSENT and block.kind == PROCESS]
            times = -1 / poles_of(block, theta) if lags else np.empty(0)
            for at in lags if len(times) > 1 else ():
                if np.sort(np.abs(times - theta[at]))[1] < _APART * std[at]:
                    close.append(self.parameters.names[at])
        message = (
            f"The pole of {listed(close)} may coincide with another, and then its interval is too "
            "narrow. Use mcmc, fewer lags, or the coefficients of a transfer_function."
        )
        return [Message(code="close_lags", message=message)] * bool(close)

    def equation(self, theta: Vector) -> str | None:
        """Only a block for each channel makes a text that can be read."""
        if self.shares_states or any(len(path.blocks) > 1 for path in self.paths):
            return None
        in_time = pkgutil.resolve_name(self.problem.model.family.implementation)(self.problem)
        lines = []
        for (output, name), path in zip(self.data.pairs, self.paths, strict=True):
            delay = f" exp(-{time:.4g} s)" if (time := path.dead_time(theta)) else ""
            lines.append(f"{output}/{name} = {in_time.block_text(theta, path.blocks[0])}{delay}")
        return "\n".join(lines)

    def bayesian(self) -> ResponsePosterior:
        criteria = [self.criterion(group, self._first) for group in self.groups]
        return ResponsePosterior(self.parameters, criteria, self.variances, self.basis)

"""Models of one output each, with the same inputs and independent noises, as one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from core.arrays import Indices, Vector
from core.data.records import Experiment
from core.systems.dynamics import Dynamics, Track, side_by_side
from core.systems.linear import LinearSystem
from core.systems.plants import Plants


def joined(systems: Sequence[LinearSystem]) -> LinearSystem:
    """Return one system, about one input offset, with the states of all plants first."""
    u0 = _common_offset(systems)
    orders, sizes = ([len(s.A) for s in some] for some in ([s.plant for s in systems], systems))
    of_noise = np.concatenate([np.arange(size) >= n for n, size in zip(orders, sizes, strict=True)])
    order = np.argsort(of_noise, kind="stable")
    return LinearSystem(
        A=block_diag(*(s.A for s in systems))[np.ix_(order, order)],
        B=np.vstack([s.B for s in systems])[order],
        C=np.ascontiguousarray(block_diag(*(s.C for s in systems))[:, order]),
        D=np.vstack([s.D for s in systems]),
        K=block_diag(*(s.K for s in systems))[order],
        noise=block_diag(*(s.noise for s in systems)),
        u0=u0,
        y0=np.concatenate(
            [s.y0 + s.plant.C @ _held_state(s, u0) + s.D @ (u0 - s.u0) for s in systems]
        ),
        plant_order=sum(orders),
        delays=_delays(systems, len(u0)),
        owners=np.repeat(np.arange(len(systems)), sizes)[order],
    )


def joined_plants(parts: Sequence[Plants]) -> Plants:
    edges = np.cumsum([0, *(part.A.shape[1] for part in parts)])
    A, C = (np.zeros((len(parts[0].A), rows, edges[-1])) for rows in (edges[-1], len(parts)))
    for i, part in enumerate(parts):
        own = slice(edges[i], edges[i + 1])
        A[:, own, own], C[:, i, own] = part.A, part.C[:, 0]
    B, D = (np.concatenate([getattr(part, name) for part in parts], axis=1) for name in "BD")
    return Plants(A, B, C, D, _delays(parts, D.shape[2]))


def _delays(parts: Sequence[LinearSystem] | Sequence[Plants], inputs: int) -> Indices | None:
    rows = [np.zeros((1, inputs), int) if part.delays is None else part.delays for part in parts]
    return np.vstack(rows) if np.any(rows) else None


def _common_offset(systems: Sequence[LinearSystem]) -> Vector:
    """Return the input offset of the plant nearest to an integrator, which can have no other."""
    if all(np.array_equal(system.u0, systems[0].u0) for system in systems):
        return systems[0].u0
    return min(systems, key=lambda system: np.abs(1 - system.poles).min(initial=np.inf)).u0


def _held_state(system: LinearSystem, inputs: Vector) -> Vector:
    """Return the state at which constant `inputs` hold a plant."""
    plant = system.plant
    if not (drive := plant.B @ (inputs - plant.u0)).any():
        return drive
    return np.asarray(np.linalg.lstsq(np.eye(len(drive)) - plant.A, drive, rcond=None)[0])


def each_state(states: Sequence[Vector | None]) -> Vector:
    """Return in place of one initial state that of each output's own dynamics, or its None."""
    held = np.empty(len(states), object)
    for i, state in enumerate(states):
        held[i] = state
    return held


@dataclass(frozen=True)
class SideBySide:
    """The dynamics of each output, with its system. A state is made by `each_state`, or else is
    that of the `joined` system."""

    parts: Sequence[Dynamics]
    systems: Sequence[LinearSystem]

    def simulate(
        self, experiment: Experiment, state: Vector | None = None, bands: bool = False
    ) -> Track:
        if state is not None and state.dtype != object:
            return joined(self.systems).simulate(experiment, state, bands)
        return self._joined(
            [
                part.simulate(experiment.of_output(i), None if state is None else state[i], bands)
                for i, part in enumerate(self.parts)
            ]
        )

    def predict(
        self, experiment: Experiment, horizon: int = 1, state: Vector | None = None
    ) -> Track:
        if state is not None and state.dtype != object:
            return joined(self.systems).predict(experiment, horizon, state)
        return self._joined(
            [
                part.predict(experiment.of_output(i), horizon, None if state is None else state[i])
                for i, part in enumerate(self.parts)
            ]
        )

    def _joined(self, tracks: Sequence[Track]) -> Track:
        """The initial state is that of the `joined` plant."""
        u0 = _common_offset(self.systems)
        held = [_held_state(system, u0) for system in self.systems]
        states = [t.initial_state[: len(x)] - x for t, x in zip(tracks, held, strict=True)]
        return replace(side_by_side(tracks), initial_state=np.concatenate(states))

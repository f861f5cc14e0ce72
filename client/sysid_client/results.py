"""A job's result, and its way into python-control, ArviZ and pandas."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from sysid_client import frames, inference, text, wording
from sysid_client.connection import StrPath
from sysid_client.datasets import Message, built

if TYPE_CHECKING:
    import arviz
    import control
    import pandas

    from sysid_client.jobs import Job


@dataclass(frozen=True)
class Summary:
    """An estimate with its 95% interval. None stands for what the data do not determine."""

    value: float | None
    std: float | None
    interval: list[float | None] | None
    fixed: bool = False
    median: float | None = None
    mcse: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None
    r_hat: float | None = None


@dataclass(frozen=True)
class Score:
    """Fits in percent, and root mean squared errors in the output's unit."""

    simulation: float | None
    prediction: float | None
    naive: float | None
    simulation_rmse: float | None
    prediction_rmse: float | None


@dataclass(frozen=True)
class Verdict:
    """`good`: use the result with no person looking. `caution`: read its warnings first.
    `unusable`: do not use it."""

    level: Literal["good", "caution", "unusable"]
    summary: str


def verdict_of(raw: Mapping[str, Any]) -> Verdict | None:
    """Return the verdict of a result or a job, which has none until it ends."""
    return built(Verdict, raw["verdict"]) if raw.get("verdict") else None


class Result(Mapping[str, Any]):
    """The service's answer as a mapping, with its usual fields also as typed attributes."""

    def __init__(self, job: "Job", raw: dict[str, Any]) -> None:
        self.job, self.raw = job, raw
        self.verdict = verdict_of(raw)
        self.source: str | None = raw.get("source")
        self.equation: str | None = raw.get("equation")
        self.controller: dict[str, float] | None = raw.get("controller")
        self.converged: bool | None = raw.get("converged")
        self.log_likelihood: float | None = raw.get("log_likelihood")
        self.log_evidence: float | None = raw.get("log_evidence")
        self.log_evidence_mcse: float | None = raw.get("log_evidence_mcse")
        self.sample_time: float | None = (raw.get("channels") or {}).get("sample_time")
        self.parameters = {n: built(Summary, s) for n, s in (raw.get("parameters") or {}).items()}
        self.quantities = {n: built(Summary, s) for n, s in wording.quantities(raw).items()}
        self.warnings = [built(Message, warning) for warning in raw.get("warnings", [])]
        self.fit = {
            part: {name: built(Score, score) for name, score in scores.items()}
            for part, scores in (raw.get("fit") or {}).items()
            if scores
        }
        self.poles: NDArray[np.complex128] = np.array(raw.get("poles") or [], float).reshape(
            -1, 2
        ) @ np.array([1, 1j])

    def __getitem__(self, field: str) -> Any:
        return self.raw[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self.raw)

    def __len__(self) -> int:
        return len(self.raw)

    def __repr__(self) -> str:
        return text.plain(self.raw, self.job.raw["spec"]["method"])

    @property
    def model(self) -> dict[str, str]:
        """The `model` of a job that analyses this fit, or starts from it."""
        return {"type": "fitted", "job": self.job.id}

    def to_control(self, continuous: bool = False, pade: int = 8) -> "control.StateSpace":
        """Return the linear model, or linear block, with its delay, sample time and names.

        It relates deviations from `self["system"]`'s `input_offset` and `output_offset`. It is
        discrete and exact, unless `continuous` is asked for. Then each dead time is a Padé
        approximation of the order `pade`, since python-control has no other.
        """
        import control

        system = self.raw.get("system") or self.raw.get("delayed_system")
        if continuous:
            system = self.raw.get("continuous")
        channels = self.raw.get("channels") or {}
        if not system or not channels["inputs"]:
            kind = "continuous" if continuous else "linear"
            raise ValueError(f"This result has no {kind} system from inputs to outputs.")
        # python-control keeps the point for naming a signal of a subsystem.
        u, y = ([name.replace(".", "_") for name in channels[k]] for k in ("inputs", "outputs"))
        n, m, p = len(system["A"]), len(u), len(y)
        shapes = {"A": (n, n), "B": (n, m), "C": (p, n), "D": (p, m)}
        matrices = [np.array(system[name], float).reshape(shape) for name, shape in shapes.items()]
        if "delays" in system:
            matrices = _with_delay_states(matrices, np.array(system["delays"]))
        if np.any(system.get("dead_times", 0)):
            matrices = _with_pade_states(matrices, np.array(system["dead_times"]), pade)
        names = {
            key: given
            for key, given, size in (("inputs", u, m), ("outputs", y, p))
            if len(set(given)) == size
        }
        return control.ss(*matrices, system.get("sample_time", 0), **names)

    def to_arviz(self) -> "arviz.InferenceData":
        """Return `Job.to_arviz`, with the sample time among the draws' attributes."""
        data = self.job.to_arviz()
        inference.draws_of(data).attrs["sample_time"] = self.sample_time
        return data

    def to_pandas(self, part: frames.Part | None = None) -> "pandas.DataFrame":
        """Return a table: by default the curves of an analysis, or else the estimates."""
        frame = frames.draws(self.job.samples()) if part == "samples" else frames.of(self.raw, part)
        frame.attrs["sample_time"] = self.sample_time
        return frame

    def save_report(self, path: StrPath) -> Path:
        return self.job.save_report(path)

    def save_mat(self, path: StrPath) -> Path:
        return self.job.save_mat(path)


def _with_delay_states(matrices: list[Any], delays: Any) -> list[Any]:
    """Return A, B, C and D with a line of states for each input, which each channel taps.

    Outputs with different delays share no states, so each state takes those of an output that
    it reaches.
    """
    A, B, C, D = matrices
    n, lines = len(A), delays.max(axis=0)
    reaches = C != 0
    for _ in range(n):
        reaches |= reaches @ (A != 0)
    lags = np.vstack([delays[reaches.argmax(axis=0)], delays])
    size = n + lines.sum()
    # The rows are the next states and then the outputs; the columns the states and the inputs.
    whole = np.zeros((size + len(C), size + len(lines)))
    rows, first = np.r_[:n, size : size + len(C)], n
    whole[rows, :n] = np.vstack([A, C])
    for i, length in enumerate(lines):
        taps = np.r_[size + i, first : first + length]
        whole[taps[1:], taps[:-1]] = 1.0
        whole[rows, taps[lags[:, i]]] = np.r_[B[:, i], D[:, i]]
        first += length
    return [whole[:size, :size], whole[:size, size:], whole[size:, :size], whole[size:, size:]]


def _with_pade_states(matrices: list[Any], dead_times: Any, order: int) -> list[Any]:
    """Return A, B, C and D with a filter ahead of each input; for each output, if they differ."""
    import control

    def filtered(outputs: slice) -> "control.StateSpace":
        A, B, C, D = matrices
        # It is realised for a dead time of 1, since the powers of another may span many decades.
        unit = control.ss(control.tf(*control.pade(1.0, order)))
        direct = control.ss([], [], [], [[1.0]])
        filters = [
            control.ss(unit.A / time, unit.B / time, unit.C, unit.D) if time else direct
            for time in dead_times[outputs.start]
        ]
        return control.ss(A, B, C[outputs], D[outputs]) * control.append(*filters)

    outputs, inputs = dead_times.shape
    if (dead_times == dead_times[0]).all():
        whole = filtered(slice(0, outputs))
    else:
        each = control.append(*(filtered(slice(i, i + 1)) for i in range(outputs)))
        whole = each * np.tile(np.eye(inputs), (outputs, 1))
    return [whole.A, whole.B, whole.C, whole.D]

"""Vetting a job before it is accepted: that it can run, and within this service's limits."""

import math

from pydantic import ByteSize

from app.api import weights
from app.api.work import Work
from app.settings import Settings
from app.store import accounts, jobs
from core.errors import SpecError
from core.problem import extent
from core.problem.resolve import resolve
from core.problem.source import Source
from core.schema.job import JobSpec, as_list
from core.schema.models.fitted import FittedSpec
from core.schema.results import Channels

_MEMORY = "The job would need about {} of memory"
# The copies of its signals that a run is taken to hold, whatever the model.
_COPIES = 12


def require(
    settings: Settings,
    limit: str,
    amount: float,
    field: str,
    what: str,
    remedy: str = "Ask for less",
) -> None:
    """Raise SpecError if `amount`, which `what` describes around `{}`, is over the named limit."""
    most = getattr(settings, limit)
    if amount > most:
        shown = (
            ByteSize(value).human_readable() if isinstance(most, ByteSize) else f"{value:,.15g}"
            for value in (amount, most)
        )
        cause = f"{what.format(next(shown))}; the limit is {next(shown)} (SYSID_{limit.upper()})."
        raise SpecError(field, cause, f"{remedy}, or have the limit raised.")


def require_room(work: Work, size: int, field: str) -> None:
    """Raise SpecError unless the owner may store `size` bytes more."""
    total = accounts.usage(work.database, work.owner) + size
    what, remedy = "With it you would have stored {}", "Delete datasets or jobs"
    require(work.settings, "max_owner_bytes", total, field, what, remedy)


def vet(spec: JobSpec, work: Work, stored: int = 0) -> JobSpec:
    """Return the job as it will run. What is cheap to check is checked before data are loaded.

    A job that is being extended has `stored` draws in each chain.
    """
    settings, source = work.settings, weights.WeighedSource(work)
    _require_sizes(spec, settings)
    spec = _in_time(spec, settings)
    fit = source.fit(spec.model.job) if isinstance(spec.model, FittedSpec) else None
    model, like = (fit.result.model, fit.result.channels) if fit else (spec.model, None)
    if model is not None and not isinstance(model, FittedSpec):
        weigh_data(spec, work, source, like, refuse=True)
        weights.weigh_model(work, spec, model, len(as_list(spec.data)), *_channels(spec, like))
    problem = resolve(spec, source)
    storage = "The draws would take {}"
    require(settings, "max_storage_bytes", problem.storage, "method.draws", storage)
    require(settings, "max_memory_bytes", problem.memory, "model", _MEMORY)
    # A job that stops by a rule seldom comes near its bound.
    draws = getattr(spec.method, "draws", None)
    more = problem.storage * max(draws - stored, 0) // draws if draws else 0
    own = 0 if stored else accounts.row_bytes(jobs.spec_text(spec))
    require_room(work, own + more, "method" if more > own else "body")
    return spec


def _in_time(spec: JobSpec, settings: Settings) -> JobSpec:
    """Refuse a `max_seconds` over the limit, but lower a default that is."""
    asked = getattr(spec.method, "max_seconds", None)
    if asked and "max_seconds" in spec.method.model_fields_set:
        require(settings, "max_seconds", asked, "method.max_seconds", "It asks for {} seconds")
    elif settings.max_seconds < getattr(spec.method, "seconds", asked or 0.0) < math.inf:
        method = spec.method.model_copy(update={"max_seconds": settings.max_seconds})
        return spec.model_copy(update={"method": method})
    return spec


def _require_sizes(spec: JobSpec, settings: Settings) -> None:
    for field, order in weights.orders(spec.model):
        require(settings, "max_order", order, field, "The order is {}")
    if isinstance(particles := getattr(spec.method, "particles", None), int):
        require(
            settings, "max_particles", particles, "method.particles", "It asks for {} particles"
        )
    draws = "It asks for up to {} draws over all chains"
    require(settings, "max_draws", spec.method.stored_draws(), "method.draws", draws)


def weigh_data(
    spec: JobSpec, work: Work, source: Source, like: Channels | None, refuse: bool = False
) -> None:
    """Weigh a job's data before they are loaded, and `refuse` them if they need too much memory."""

    def require_memory(values: int) -> None:
        if refuse:
            require(work.settings, "max_memory_bytes", 8 * values, "data", _MEMORY)

    parts = [*as_list(spec.data), *as_list(spec.validation)]
    require_memory(read := extent.values_read(parts, source))
    if any(part.resample for part in parts):
        work.weigh(read, weights.DATA_VALUES)
    made = extent.rows_made(parts, source, like) * sum(_channels(spec, like))
    made += extent.line_values(parts, source)
    require_memory(_COPIES * made)
    work.weigh(read + weights.COPIES * made, weights.DATA_VALUES)


def _channels(spec: JobSpec, like: Channels | None) -> tuple[int, int]:
    """Return the numbers of inputs and outputs. Outputs that the data lack are made, as missing."""
    if like or isinstance(spec.model, FittedSpec):
        return (len(like.inputs), len(like.outputs)) if like else (0, 0)
    inputs, outputs = map(len, spec.model.own_channels())
    parts = as_list(spec.data)
    return (len(parts[0].inputs), len(parts[0].outputs) or outputs) if parts else (inputs, outputs)

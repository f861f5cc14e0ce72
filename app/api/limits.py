"""Vetting a job before it is accepted: that it can run, and within this service's limits."""

import math
from itertools import product

from pydantic import ByteSize

from app.api.context import Context
from app.settings import Settings
from app.store import accounts, jobs
from core.errors import SpecError
from core.problem.resolve import resolve
from core.problem.source import Source
from core.schema.job import JobSpec, as_list
from core.schema.models.polynomial import PolynomialSpec

_ORDERS = ("na", "nb", "nc", "nd", "nf", "order")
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


def require_room(caller: Context, size: int, field: str) -> None:
    """Raise SpecError unless the caller may store `size` bytes more."""
    total = accounts.usage(caller.database, caller.owner) + size
    what, remedy = "With it you would have stored {}", "Delete datasets or jobs"
    require(caller.settings, "max_owner_bytes", total, field, what, remedy)


def vet(spec: JobSpec, caller: Context, stored: int = 0) -> JobSpec:
    """Return the job as it will run. What is cheap to check is checked before data are loaded.

    A job that is being extended has `stored` draws in each chain.
    """
    settings, source = caller.settings, caller.source()
    _require_sizes(spec, settings)
    memory = "The job would need about {} of memory"
    require(settings, "max_memory_bytes", _least_memory(spec, source), "data", memory)
    spec = _in_time(spec, settings)
    problem = resolve(spec, source)
    storage = "The draws would take {}"
    require(settings, "max_storage_bytes", problem.storage, "method.draws", storage)
    require(settings, "max_memory_bytes", problem.memory, "model", memory)
    # A job that stops by a rule seldom comes near its bound.
    draws = getattr(spec.method, "draws", None)
    more = problem.storage * max(draws - stored, 0) // draws if draws else 0
    own = 0 if stored else accounts.row_bytes(jobs.spec_text(spec))
    require_room(caller, own + more, "method" if more > own else "body")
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
    holders: dict[str, object] = {"model": spec.model}
    if isinstance(spec.model, PolynomialSpec):
        holders |= {f"model.outputs.{k}": own for k, own in (spec.model.outputs or {}).items()}
    for (field, holder), name in product(holders.items(), _ORDERS):
        value = getattr(holder, name, None)
        for order in value if isinstance(value, list) else [value]:
            if isinstance(order, int):
                require(settings, "max_order", order, f"{field}.{name}", "The order is {}")
    if isinstance(particles := getattr(spec.method, "particles", None), int):
        require(
            settings, "max_particles", particles, "method.particles", "It asks for {} particles"
        )
    draws = "It asks for up to {} draws over all chains"
    require(settings, "max_draws", spec.method.stored_draws(), "method.draws", draws)


def _least_memory(spec: JobSpec, source: Source) -> int:
    """Return the bytes that the data alone need: the chosen rows, or the columns they come from."""
    count, columns = 0, dict[tuple[str, str], int]()
    for part in (*as_list(spec.data), *as_list(spec.validation)):
        if table := source.table(part.dataset):
            start, stop = part.rows or (0, table.rows)
            for asked in (part.inputs, part.outputs):
                count += len(asked) * max(min(stop, table.rows) - start, 0)
                for name in asked.values() if isinstance(asked, dict) else asked:
                    columns[part.dataset, name] = table.rows
    return 8 * max(_COPIES * count, sum(columns.values()))

"""What an ArviZ export holds beside the parameters' draws."""

import json
import math
import pkgutil
from collections.abc import Iterable, Iterator

import numpy as np
from fastapi import Response

from app import children
from app.api.context import Context
from app.api.jobs import owned
from app.api.work import Work
from app.store import runs
from app.store.draws import StoredDraws
from app.store.jobs import Job
from app.store.source import StoredSource
from core.errors import SpecError
from core.schema.groups import Variable, packed, unpacked
from core.schema.job import JobSpec

_COUNTS = {"diverging": bool, "n_steps": np.int64}


def statistics(draws: StoredDraws, numbers: range, group: str) -> Iterator[Variable]:
    """Yield the sampler's statistics of every draw that is asked for, one at a time."""
    axes = {"chain": np.arange(draws.shape[0]), "draw": np.array(numbers, np.int64)}
    for name, values in draws.statistics():
        values = values[:, numbers.start :: numbers.step]
        yield Variable(group, name, values.astype(_COUNTS.get(name, float)), axes)
        if name == "n_steps":
            yield Variable(group, "tree_depth", np.frexp(values)[1].astype(np.int64), axes)


async def predictive(caller: Context, job: Job, numbers: range) -> tuple[Iterable[Variable], str]:
    """Return the groups that need the model run on the data, or none and the reason why."""
    if job.status != "succeeded":
        return (), "The job has no result yet."
    if not numbers:
        return (), "No draws were asked for."
    try:
        answer = await caller.answer(_replicate, None, job.id, numbers.start, numbers.step)
    except (SpecError, children.Lost):
        return (), "Making them took more time or memory than a request may."
    if answer.status_code != 200:
        return (), str(json.loads(bytes(answer.body))["cause"])
    return unpacked(bytes(answer.body)), ""


def _replicate(work: Work, _: bytes, job_id: str, start: int, thin: int) -> Response:
    """This runs compiled code, so it is always done apart, and only there is that imported."""
    work.weigh(math.inf, 0)
    job = owned(work, job_id)
    length = StoredDraws(work.database, job.id, job.draw_names).shape[1]
    found = pkgutil.resolve_name("core.jobs.predictive:predictive")(
        job.id,
        JobSpec.model_validate_json(job.spec),
        StoredSource(work.database, work.owner),
        runs.lead_checkpoint(work.database, job.id),
        range(start, length, thin),
    )
    return Response(packed(found))

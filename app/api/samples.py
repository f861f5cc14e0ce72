"""Downloading a job's draws."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from app.api import errors, groups, streams
from app.api.context import Caller, Context
from app.api.formats import FORMATS, Selection
from app.store.database import Conflict
from app.store.draws import StoredDraws
from app.store.jobs import Job
from core.errors import SpecError
from core.wording import suggest

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_FILES = {kind: {} for _, kind, ending in FORMATS.values() if ending != "json"}  # type: ignore[var-annotated]
_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")


class Samples(BaseModel):
    """By parameter, then chain, then draw."""

    samples: dict[str, list[list[float | None]]]


@router.get(
    "/{id}/samples",
    response_model=Samples,
    responses={200: {"content": _FILES}} | errors.documented(404, 409),
)
async def get_samples(
    caller: Caller,
    id: str,
    format: Literal["json", "csv", "npz", "netcdf"] = "json",
    start: Annotated[int, Query(ge=0, le=10**15, description="The first draw, from 0.")] = 0,
    thin: Annotated[int, Query(ge=1, le=10**15, description="Keep one draw in this many.")] = 1,
    parameters: Annotated[
        list[str] | None,
        Query(description="Names, repeated or between commas. `A` stands for all its entries."),
    ] = None,
    predictive: Annotated[
        bool,
        Query(description="With `netcdf`: the data, their likelihood by row, and replicated data."),
    ] = True,
) -> Response:
    """The draws so far, without warm-up, and with the chains cut to the shortest."""
    job = await caller.job(id)
    if job.draw_names is None and json.loads(job.spec)["method"]["type"] != "mcmc":
        raise Conflict("id", "Only an mcmc job has draws.", "Fetch its result instead.")
    draws = await to_thread.run_sync(StoredDraws, caller.database, id, job.draw_names or "[]")
    names = _chosen(parameters, draws.names) if parameters and draws.names else draws.names
    if format == "netcdf" or 8 * math.prod(draws.shape) * len(draws.names) > streams.SHORT:
        await caller.download()
    write, kind, ending = FORMATS[format]
    chosen = Selection(draws, names, start, thin)
    if format == "netcdf":
        chosen = await _with_groups(chosen, draws, caller, job, predictive)
    pieces = write(chosen)
    # What fails before the first byte can still be answered with its cause.
    first = await to_thread.run_sync(next, pieces, b"")
    saved = {"Content-Disposition": f'attachment; filename="{id}.{ending}"'}
    headers = None if format == "json" else saved
    return StreamingResponse(itertools.chain([first], pieces), headers=headers, media_type=kind)


async def _with_groups(
    chosen: Selection, draws: StoredDraws, caller: Context, job: Job, predictive: bool
) -> Selection:
    prior = json.loads(job.spec)["method"].get("prior_only")
    own, told = ("prior", "sample_stats_prior") if prior else ("posterior", "sample_stats")
    made, why = await groups.predictive(caller, job, chosen.numbers) if predictive else ((), "")
    others = itertools.chain(made, groups.statistics(draws, chosen.numbers, told))
    return replace(chosen, group=own, others=others, left_out=why)


def _chosen(asked: list[str], known: Sequence[str]) -> list[str]:
    names: list[str] = []
    for text in asked:
        for item in [text] if text in known else map(str.strip, _ITEM.findall(text) or [text]):
            found = [name for name in known if item in (name, name.partition("[")[0])]
            if not found:
                raise SpecError("parameters", f"No draws are of {item!r}.", suggest(item, known))
            names += found
    return list(dict.fromkeys(names))

"""Uploading, listing and deleting datasets."""

import logging
from datetime import UTC, datetime
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from app import processes, tables
from app.api import bodies, columns, errors, examples, limits, streams, uploads
from app.api.columns import Columns
from app.api.context import Caller, Context, Cursor, Limit
from app.api.spool import Body
from app.store import accounts, datasets
from app.store.database import new_id
from app.store.datasets import Dataset

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
log = logging.getLogger(__name__)


class DatasetPage(BaseModel):
    items: list[Dataset]
    next: str | None


def _upload_schema() -> dict[str, object]:
    described = bodies.documented(Columns, examples.DATASETS)
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    described["requestBody"]["content"] |= {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": file},
    }
    return described


@router.post(
    "",
    status_code=201,
    responses=errors.documented(400, 408, 413, 415),
    openapi_extra=_upload_schema(),
)
async def upload_dataset(
    request: Request,
    response: Response,
    caller: Caller,
    options: Annotated[tables.Options, Query()],
) -> Dataset:
    """Store a record, sent as JSON columns, as a multipart `file` or as the file itself."""
    services, kind = caller.services, request.headers.get("content-type", "")
    async with services.spool.received(request, "max_upload_bytes") as body:
        dataset = await services.uploads.run(caller.owner, _store, caller, body, kind, options)
    if dataset.rows * len(dataset.columns) > 4_000_000:
        await to_thread.run_sync(processes.trim)
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    log.info("dataset stored", extra={"dataset_id": dataset.id, "rows": dataset.rows})
    return dataset


def _store(caller: Context, body: Body, content_type: str, options: tables.Options) -> Dataset:
    settings = caller.settings
    upload = uploads.unpacked(body, content_type, options, settings)
    name = upload.name

    def admit(rows: int, columns: int) -> None:
        limits.require(settings, "max_rows", rows, "body", "It has {} rows")
        limits.require(settings, "max_columns", columns, "body", "It has {} columns")
        limits.require(settings, "max_values", rows * columns, "body", "It has {} values")

    if upload.is_json:
        record = columns.read(upload.data, options, admit)
    else:
        record = tables.read(upload.data, options, admit, settings.max_memory_bytes)
    del upload
    rows = len(next(iter(record.columns.values())))
    admit(rows, len(record.columns))
    dataset = Dataset(
        id=new_id(),
        name=name,
        created_at=datetime.now(UTC),
        rows=rows,
        sample_time=record.sample_time,
        clock=record.clock,
        columns=[datasets.summarise(n, v, record.units.get(n)) for n, v in record.columns.items()],
        read_as=record.read_as,
        warnings=record.warnings,
    )
    size = 8 * rows * len(record.columns) + accounts.row_bytes(dataset.model_dump_json())
    limits.require_room(caller.work, size, "body")
    datasets.add(caller.database, caller.owner, dataset, record.columns)
    return dataset


@router.get("")
async def list_datasets(caller: Caller, cursor: Cursor = None, limit: Limit = 100) -> DatasetPage:
    """Newest first."""
    found = await caller.store(datasets.page, cursor, limit)
    return DatasetPage(items=found.items, next=found.next)


@router.get("/{id}", responses=errors.documented(404))
async def get_dataset(caller: Caller, id: str) -> Dataset:
    return (await caller.table(id)).dataset


@router.get(
    "/{id}/data",
    response_model=Columns,
    responses={200: {"content": {"application/zip": {}}}} | errors.documented(404),
)
async def get_data(caller: Caller, id: str, format: Literal["json", "npz"] = "json") -> Response:
    """The columns, exactly as stored."""
    table = await caller.table(id)
    if 8 * table.rows * len(table.names) > streams.SHORT:
        await caller.download()
    arrays = ((name, table.read(name)) for name in table.names)
    if format == "npz":
        return StreamingResponse(streams.npz(arrays), media_type="application/zip")
    return StreamingResponse(streams.json_object("columns", arrays), media_type="application/json")


@router.delete("/{id}", status_code=204, responses=errors.documented(404, 409))
async def delete_dataset(caller: Caller, id: str) -> None:
    """Refused while a job that reads it has not ended."""
    await caller.table(id)
    await caller.store(datasets.delete, id)

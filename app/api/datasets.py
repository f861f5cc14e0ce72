"""Uploading, listing and deleting datasets."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile
from typing import Annotated, BinaryIO, Literal, cast

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from app import processes, tables
from app.api import bodies, columns, errors, examples, limits, streams
from app.api.columns import Columns
from app.api.context import Caller, Context, Cursor, Limit
from app.api.errors import Refusal
from app.settings import Settings
from app.store import accounts, datasets
from app.store.database import new_id
from app.store.datasets import Dataset
from core.errors import SpecError

router = APIRouter(prefix="/v1/datasets", tags=["datasets"])
log = logging.getLogger(__name__)

# JSON below a remark or a fence must be refused as JSON, or its line would pass for a row.
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"|(.{0,200}\n){1,5}\s*\{\s*"columns"\s*:\s*\{')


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
    "", status_code=201, responses=errors.documented(400, 413, 415), openapi_extra=_upload_schema()
)
async def upload_dataset(
    request: Request,
    response: Response,
    caller: Caller,
    options: Annotated[tables.Options, Query()],
) -> Dataset:
    """Store a record, sent as JSON columns, as a multipart `file` or as the file itself."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    async with _received(request, caller.settings, kind) as file:
        dataset = await to_thread.run_sync(
            _store, caller, file, kind, options, limiter=caller.services.uploads
        )
    if dataset.rows * len(dataset.columns) > 4_000_000:
        await to_thread.run_sync(processes.trim)
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    log.info("dataset stored", extra={"dataset_id": dataset.id, "rows": dataset.rows})
    return dataset


@asynccontextmanager
async def _received(request: Request, settings: Settings, kind: str) -> AsyncIterator[UploadFile]:
    """Yield the upload in a temporary file, so that those waiting their turn hold no memory."""
    stream = bodies.stream(request, settings, "max_upload_bytes")
    if kind != "multipart/form-data":
        with SpooledTemporaryFile(2**20) as spool:
            file = UploadFile(cast(BinaryIO, spool))
            async for piece in stream:
                await file.write(piece)
            yield file
        return
    remedy = "Send one part, named `file`, and give options in the query."
    try:
        form = await MultiPartParser(request.headers, stream, max_files=1, max_fields=8).parse()
    except (MultiPartException, FormParserError) as error:
        raise Refusal(400, "body", f"The form cannot be read: {error}", remedy) from None
    try:
        if unknown := [name for name in form if name != "file"]:
            raise SpecError(unknown[0], "The form has no such part.", remedy)
        if not isinstance(part := form.get("file"), UploadFile):
            raise SpecError("file", "The form holds no file.", "With curl, write -F file=@PATH.")
        yield part
    finally:
        await form.close()


def _store(caller: Context, file: UploadFile, kind: str, options: tables.Options) -> Dataset:
    file.file.seek(0)
    settings, body = caller.settings, file.file.read()
    name = (file.filename or "")[-200:].encode(errors="replace").decode() or None
    is_json = kind == "application/json" or _JSON.match(body)

    def admit(rows: int, columns: int) -> None:
        limits.require(settings, "max_rows", rows, "body", "It has {} rows")
        limits.require(settings, "max_columns", columns, "body", "It has {} columns")
        limits.require(settings, "max_values", rows * columns, "body", "It has {} values")

    if is_json:
        record = columns.read(body, options, settings)
    else:
        record = tables.read(body, options, admit, settings.max_memory_bytes)
    del body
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
    limits.require_room(caller, size, "body")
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
    arrays = ((name, table.read(name)) for name in table.names)
    if format == "npz":
        return StreamingResponse(streams.npz(arrays), media_type="application/zip")
    return StreamingResponse(streams.json_object("columns", arrays), media_type="application/json")


@router.delete("/{id}", status_code=204, responses=errors.documented(404, 409))
async def delete_dataset(caller: Caller, id: str) -> None:
    """Refused while a job that reads it has not ended."""
    await caller.table(id)
    await caller.store(datasets.delete, id)

"""The ASGI application."""

import functools
import tempfile
from importlib.metadata import version

from fastapi import FastAPI

from app.api import datasets, errors, health, jobs, openapi, pages, samples
from app.api.context import Services
from app.api.gate import Gate
from app.api.metrics import Metrics
from app.api.proxy import Prefixed
from app.api.spool import Spool
from app.api.watcher import Watcher
from app.queue import Queue
from app.settings import Settings
from app.store.migrate import open_database

# The paths that need no key. None of them may hold an owner's data.
PUBLIC = ("/healthz", "/readyz", "/openapi.json", *pages.PUBLIC)

_DESCRIPTION = """Upload a record to `/v1/datasets`, submit a job that names its ID to `/v1/jobs`,
and fetch `/v1/jobs/{id}/result?wait=60`."""


def create_app(settings: Settings) -> FastAPI:
    # Python looks for this folder once, by writing to it, which a full disk would defeat.
    tempfile.gettempdir()
    database = open_database(settings)
    spool = Spool(settings, database)
    services = Services(
        settings, database, Queue(settings), Watcher(database), Metrics(database), spool
    )
    app = FastAPI(
        title="sysid",
        version=version("sysid"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        responses=errors.documented(403),
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    app.state.services = services
    for routes in (jobs, samples, pages, datasets):
        app.include_router(routes.router, responses=errors.documented(401, 422, 429, 503))
    app.include_router(health.router)
    pages.install(app)
    errors.install(app)
    app.add_middleware(Prefixed)
    app.add_middleware(Gate, settings=settings, metrics=services.metrics, public=PUBLIC)
    app.openapi = functools.cache(lambda: openapi.document(app, settings))  # type: ignore[method-assign]
    return app

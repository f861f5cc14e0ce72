"""The OpenAPI document, in the part of JSON Schema that generators of clients read rightly."""

import json
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from app.api import errors, jobs
from app.settings import Settings

Schema = dict[str, Any]


def document(app: FastAPI, settings: Settings) -> dict[str, Any]:
    """Add what FastAPI cannot see: the bodies that routes parse themselves, and the keys."""
    described = get_openapi(
        title=app.title,
        version=app.version,
        description=app.description,
        routes=app.routes,
        # The document's own folder, wherever a proxy has put it.
        servers=[{"url": "./"}],
        separate_input_output_schemas=False,
    )
    _, unseen = models_json_schema(
        [(model, "validation") for model in (errors.Problem, jobs.Extension)],
        ref_template="#/components/schemas/{model}",
    )
    described["components"]["schemas"] |= unseen["$defs"]
    described["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    if settings.api_keys:
        described["security"] = [{"key": []}]
    for schema in described["components"]["schemas"].values():
        _make_portable(schema)
    return described


def _make_portable(schema: Schema) -> None:
    """Reword a schema and those inside it. What they accept stays the same.

    A `default` goes into the description. openapi-typescript takes a field that has one for
    required, and openapi-python-client sends it, though giving a field can differ from leaving it
    out. A `const` becomes an `enum` of one, but for the tag that tells models apart:
    openapi-python-client tests it before a union's other members, and refuses those.
    """
    if (default := schema.pop("default", None)) is not None:
        said = f"Default: `{json.dumps(default)}`."
        schema["description"] = f"{schema.get('description', '')} {said}".lstrip()
    tags = [schema.get("properties", {}).get(name) for name in schema.get("required", ())]
    for inner in _inside(schema):
        if "const" in inner and not any(inner is tag for tag in tags):
            inner["enum"] = [inner.pop("const")]
        _make_portable(inner)


def _inside(schema: Schema) -> Iterator[Schema]:
    yield from schema.get("properties", {}).values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        yield from schema.get(keyword, ())
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            yield schema[keyword]

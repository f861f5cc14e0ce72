"""A request's body as JSON of a given model."""

import json
from collections import Counter
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from app.api.errors import Refusal

M = TypeVar("M", bound=BaseModel)
_MOST_ERRORS = 10_000


def parse(body: bytes, model: type[M]) -> M:
    """Validate a JSON body. NaN is let through the parser so that its field can be named."""
    remedy = "Send one JSON object; /docs has examples."
    try:
        value = json.loads(body, object_pairs_hook=_object)
    except RecursionError:
        raise Refusal(400, "body", "The JSON is nested too deeply.", remedy) from None
    except ValueError as error:
        raise Refusal(400, "body", f"It is not valid JSON: {error}.", remedy) from None
    try:
        return model.model_validate(value)
    except ValidationError as error:
        if error.error_count() > _MOST_ERRORS:
            cause = f"It has too many faults to list ({error.error_count():,})."
            raise Refusal(422, "body", cause, "Try a small part of it first.") from None
        found = error.errors(include_url=False, include_input=False)
        raise RequestValidationError(found, body=value) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise Refusal(422, name, "It is given twice in one object.", "Give it once.")
    return members


def documented(model: type[BaseModel], examples: dict[str, Any]) -> dict[str, Any]:
    """Return the OpenAPI description of a JSON body that its route reads by `parse`."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    named = {title: {"summary": title, "value": value} for title, value in examples.items()}
    content = {"application/json": {"schema": schema, "examples": named}}
    return {"requestBody": {"required": True, "content": content}}

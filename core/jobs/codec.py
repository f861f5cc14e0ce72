"""A typed state as JSON and arrays, and back. Nothing stored is ever executed."""

import json
import pkgutil
from dataclasses import fields
from typing import Any

import numpy as np

from core.arrays import pack, unpack
from core.state import State


class StaleError(Exception):
    """The checkpoint was written by another version of its method."""


def encode(state: State | None) -> bytes:
    arrays: dict[str, Any] = {}

    def tree(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array{len(arrays)}"] = value
            return {"array": name}
        if isinstance(value, State):
            parts = {name: tree(getattr(value, name)) for name in _field_names(type(value))}
            return {"state": _name(type(value)), "version": value.version, "fields": parts}
        if isinstance(value, tuple):
            return list(map(tree, value))
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps(tree(state))
    return pack(arrays | {"tree": np.frombuffer(text.encode(), np.uint8)})


def decode(blob: bytes) -> State | None:
    """Invert `encode`; raise StaleError unless every state in it is as this release defines it."""
    arrays = unpack(blob)

    def value(tree: Any) -> Any:
        if isinstance(tree, list):
            return tuple(map(value, tree))
        if not isinstance(tree, dict):
            return tree
        if "array" in tree:
            return arrays[tree["array"]]
        kind = _class(tree.get("state", ""))
        if (kind.version, _field_names(kind)) != (tree["version"], list(tree["fields"])):
            raise StaleError
        return kind(**{name: value(part) for name, part in tree["fields"].items()})

    state: State | None = value(json.loads(arrays["tree"].tobytes()))
    return state


def _name(kind: type[State]) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _class(name: str) -> type[State]:
    try:
        kind = pkgutil.resolve_name(name) if name.startswith("core.") else None
    except (ImportError, AttributeError):
        raise StaleError from None
    if not (isinstance(kind, type) and issubclass(kind, State)):
        raise StaleError
    return kind

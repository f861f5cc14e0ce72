"""Reading a job's YAML or JSON, which may nest deeply or, by aliases, stand for far more text."""

import json
from typing import Any

from ruamel.yaml import YAML, events

# No job nests a fifth as deep.
MOST_DEPTH = 50
# The characters that aliases may stand for, counting one more for each value.
MOST_ALIASED = 10**6
_TOO_DEEP = f"It nests more than {MOST_DEPTH} levels deep, which no job does."


def from_yaml(text: str | bytes) -> Any:
    """Return plain data, with dates as text. Raise YAMLError, TypeError or ValueError."""
    _require_bounded(text)
    return json.loads(json.dumps(YAML(typ="safe").load(text), default=str))


def from_json(text: bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def require_shallow(document: Any) -> None:
    level = [document]
    for _ in range(MOST_DEPTH):
        inner = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for node in inner for child in node if isinstance(child, dict | list)]
    if level:
        raise ValueError(_TOO_DEEP)


def _require_bounded(text: str | bytes) -> None:
    """Measure the document from the parser's events, before any of it is built."""
    anchors: dict[str, tuple[int, int]] = {}
    # Of each collection that is open: its anchor, the size before it, and the depth it reaches.
    opened: list[tuple[str, int, int]] = []
    size = aliased = 0
    for event in YAML(typ="safe").parse(text):
        reach = len(opened)
        if isinstance(event, events.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            opened.append((event.anchor, size, reach := reach + 1))
            size += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, reach = opened.pop()
            anchors[anchor] = size - before, reach - len(opened)
        elif isinstance(event, events.ScalarEvent):
            anchors[event.anchor] = len(event.value) + 1, 0
            size += len(event.value) + 1
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"The alias *{event.anchor} comes before its anchor has ended.")
            length, depth = anchors[event.anchor]
            size, aliased, reach = size + length, aliased + length, reach + depth
        if reach > MOST_DEPTH:
            raise ValueError(_TOO_DEEP)
        if aliased > MOST_ALIASED:
            raise ValueError(f"Its aliases stand for over {MOST_ALIASED:,} characters. Use fewer.")
        if opened:
            opened[-1] = (*opened[-1][:2], max(opened[-1][2], reach))

"""pydantic's errors as field, cause and remedy, without the noise of union branches."""

from collections.abc import Sequence
from typing import Any

from core.wording import suggest

MOST = 10
Path = tuple[str | int, ...]
_SEE = "See /docs for what the field takes."
_CONTAINERS = ("list_type", "dict_type", "model_type", "tuple_type", "model_attributes_type")


def explain(errors: Sequence[Any], body: Any) -> list[tuple[str, str, str]]:
    """Return a fault for each field of `body`, or of the query and headers, that is wrong."""
    by_path: dict[Path, list[Any]] = {}
    for error in errors[:1000]:
        by_path.setdefault(_path(error, body), []).append(error)
    # An error further in shows which branch of a union was meant.
    outer = {path[:depth] for path in by_path for depth in range(len(path))}
    inner = [(path, found) for path, found in by_path.items() if path not in outer]
    return [(_name(path), *_words(found)) for path, found in inner[:MOST]]


def _path(error: Any, body: Any) -> Path:
    """Keep the steps of the error's location that lead somewhere in the body."""
    steps = error["loc"]
    if body is None and steps[:1] in (("query",), ("header",), ("path",)):
        return tuple(steps[1:2])
    path, node, tagged = [], body, False
    for step in steps:
        if isinstance(node, dict) and not tagged and step == node.get("type"):
            tagged = True
        elif (isinstance(node, dict) and step in node) or (
            isinstance(node, list) and isinstance(step, int) and step < len(node)
        ):
            path.append(step)
            node, tagged = node[step], False
    if error["type"] == "missing":
        path.append(steps[-1])
    elif error["type"].startswith("union_tag"):
        path.append("type")
    return tuple(path)


def _name(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".") or "body"


def _words(errors: list[Any]) -> tuple[str, str]:
    """Describe the errors that the branches of a union found in one value."""
    mismatch = ("_type", "_parsing", "literal_error")
    error = next((e for e in errors if not e["type"].endswith(mismatch)), None)
    if error is None:
        kinds = dict.fromkeys(map(_expected, errors))
        return f"It should be {' or '.join(kinds)}.", _SEE
    context = error.get("ctx", {})
    match error["type"]:
        case "missing" | "union_tag_not_found":
            return "It is required.", f"Add it. {_SEE}"
        case "extra_forbidden":
            return "The field is unknown.", "Correct its name or remove it; /docs lists the fields."
        case "finite_number":
            return (
                "NaN and Infinity are not JSON numbers.",
                "Give a finite number, or null if none.",
            )
        case "union_tag_invalid":
            known = [tag.strip("' ") for tag in context["expected_tags"].split(",")]
            return f"There is no type {context['tag']!r}.", suggest(context["tag"][:200], known)
        case "value_error":
            cause, _, remedy = str(context["error"]).partition("; ")
            return _sentence(cause), _sentence(remedy) if remedy else _SEE
    return _sentence(error["msg"].replace("Input should", "It should")), _SEE


def _expected(error: Any) -> str:
    if error["type"] in _CONTAINERS:
        return "a list" if error["type"] in ("list_type", "tuple_type") else "an object"
    wanted = str(error["msg"]).removeprefix("Input should be ").partition(", unable")[0]
    return wanted.replace("a valid integer", "an integer").replace("a valid ", "a ")


def _sentence(text: str) -> str:
    first, space, rest = text.partition(" ")
    # A word such as `inv_gamma` is a name, and keeps its case.
    first = first.capitalize() if first.isalpha() and first.islower() else first
    return f"{first}{space}{rest}" + ("" if text.endswith((".", "?")) else ".")

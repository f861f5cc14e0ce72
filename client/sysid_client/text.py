"""A result for a terminal. Names come from users' files, so nothing is read as markup."""

import io
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from sysid_client import wording
from sysid_client.wording import Json

MOST_ROWS = 40
_COLOURS = {"good": "green", "caution": "yellow", "unusable": "red"}


def safe(words: str, style: str = "") -> Text:
    """Return text with no character that a terminal would obey."""
    if isinstance(words, _Lines):
        return Text(words, style)
    return Text(wording.printable(words), style)


class _Lines(str):
    """Text whose line ends are our own, and not those of a name."""


def lines(parts: Iterable[str]) -> str:
    return _Lines("\n".join(map(wording.printable, parts)))


def drawn(table: wording.Table, most: int | None = MOST_ROWS, left: int = 1) -> Table:
    """Lay out a table whose first `left` columns hold words."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, caption_justify="left")
    for place, heading in enumerate(table.header):
        grid.add_column(heading, justify="right" if place >= left else "left", overflow="fold")
    for row in table.rows[:most]:
        grid.add_row(*map(safe, row))
    if most and table.rows[most:]:
        grid.caption = f"and {len(table.rows) - most} more"
    return grid


def paragraphs(result: Json, method: Json) -> Iterator[RenderableType]:
    if result.get("model") or result.get("noise_spectrum"):
        yield safe(wording.title(result.get("model") or {}, method), "bold")
    if equation := wording.equation(result):
        channels = result.get("channels") or {}
        for name in (*channels.get("inputs", []), *channels.get("outputs", [])):
            equation = equation.replace(name, wording.printable(name)) if name.strip() else equation
        yield safe(lines(equation.split("\n")), "cyan")
    if controller := wording.controller(result, method):
        yield safe(controller, "bold cyan")
    for table in (
        wording.summaries(wording.determined(result.get("parameters") or {}), "parameter"),
        wording.summaries(wording.telling(wording.quantities(result)), "quantity"),
        wording.modes(result),
        wording.profiles(result),
        wording.fits(result),
        wording.peaks(result),
    ):
        if table.rows:
            yield drawn(table)
    if facts := wording.facts(result):
        yield safe("   ".join(f"{label} {value}" for label, value in facts.items()))
    if curves := [name for name in wording.CURVES if result.get(name)]:
        yield safe(f"The result's JSON holds {' and '.join(curves)}, which its report draws.")
    for note in result.get("notes", []):
        yield safe(f"Note: {note['message']}", "dim")
    for warning in result.get("warnings", []):
        yield safe(f"Warning: {warning['message']}", "yellow")
    if verdict := result.get("verdict"):
        yield safe(wording.verdict(verdict), f"bold {_COLOURS[verdict['level']]}")


def show(console: Console, result: Json, method: Json) -> None:
    for place, paragraph in enumerate(paragraphs(result, method)):
        console.print(end="\n" * bool(place))
        console.print(paragraph, soft_wrap=isinstance(paragraph, Text))


def plain(result: Json, method: Json) -> str:
    file = io.StringIO()
    show(Console(file=file, width=100, force_jupyter=False, color_system=None), result, method)
    return file.getvalue().rstrip()

"""Tables and labelled fields. Text is escaped here, and never cut short."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skerry_cli.output import Screen
from skerry_cli.text import printable, width

GAP = "  "
# Narrower than this, a column of prose reads worse than a line of its own.
NARROWEST_PROSE = 30


class Cell(NamedTuple):
    text: str
    colour: str | None = None


class Row(NamedTuple):
    cells: Sequence[str | Cell]
    message: str = ""


def table(headings: Sequence[str], rows: Sequence[Row], screen: Screen) -> Iterator[str]:
    """Lay out rows, one to a line when piped.

    On a terminal that is too narrow, a long first cell takes a line to itself, and a message is
    wrapped in its column or under its row.
    """
    grid = [[_safe(cell, screen) for cell in row.cells] for row in rows]
    widths = [
        max([len(heading), *(width(cells[column].text) for cells in grid)])
        for column, heading in enumerate(headings)
    ]
    room = None
    if screen.columns is not None:
        rest = sum(len(GAP) + each for each in widths[1:])
        if widths[0] + rest > screen.columns:
            fitting = [n for cells in grid if (n := width(cells[0].text)) + rest <= screen.columns]
            widths[0] = max([len(headings[0]), *fitting])
        room = screen.columns - widths[0] - rest - len(GAP)
    longest = max((width(printable(row.message, screen.encoding)) for row in rows), default=0)
    beside = longest > 0 and (room is None or room >= min(longest, NARROWEST_PROSE))

    heading = _line([Cell(each) for each in headings], widths, screen)
    yield screen.paint(heading + "MESSAGE" if beside else heading.rstrip(), bold=True)
    for cells, row in zip(grid, rows, strict=True):
        if width(cells[0].text) > widths[0]:
            yield screen.paint(*cells[0])
            cells[0] = Cell("")
        line = _line(cells, widths, screen)
        message = printable(row.message, screen.encoding)
        if beside:
            yield from _hang(line, sum(widths) + len(GAP) * len(widths), message, screen)
        else:
            yield line.rstrip()
            if message:
                yield from _hang(GAP, len(GAP), message, screen)


def fields(pairs: Sequence[tuple[str, str | Cell]], screen: Screen) -> Iterator[str]:
    """Lay out values beside their labels, leaving out the empty ones."""
    shown = [(label, cell) for label, value in pairs if (cell := _safe(value, screen)).text]
    indent = max(len(label) for label, _ in shown) + len(GAP)
    for label, cell in shown:
        lead = screen.paint(label, bold=True) + " " * (indent - len(label))
        if cell.colour:
            yield lead + screen.paint(*cell)
        else:
            yield from _hang(lead, indent, cell.text, screen)


def _safe(cell: str | Cell, screen: Screen) -> Cell:
    text, colour = Cell(cell) if isinstance(cell, str) else cell
    return Cell(printable(text, screen.encoding), colour)


def _line(cells: Sequence[Cell], widths: Sequence[int], screen: Screen) -> str:
    return "".join(
        screen.paint(*cell) + " " * (columns - width(cell.text)) + GAP
        for cell, columns in zip(cells, widths, strict=True)
    )


def _hang(lead: str, indent: int, text: str, screen: Screen) -> Iterator[str]:
    """Put text after `lead`, which is `indent` columns wide, and wrap it to line up there."""
    lines = [text]
    if screen.columns is not None and indent + width(text) > screen.columns:
        room = max(screen.columns - indent, 1)
        lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]
    yield (lead + lines[0]).rstrip()
    for line in lines[1:]:
        yield " " * indent + line

"""Printing. Users' text is never read as markup, and cannot send control codes to a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from shardmill.messages import escaped

if TYPE_CHECKING:
    from shardmill.spec.columns import Column

_PIPE_WIDTH = 1000
"""A table that goes to a file or a pipe is this wide at most, so that its rows stay on one line."""


def say(text: str) -> None:
    """Print a line for people."""
    print(escaped(text))


def json_lines(objects: Iterable[Any]) -> None:
    """Print each object as a line of JSON, in UTF-8 whatever the locale."""
    for one in objects:
        sys.stdout.buffer.write(f"{as_json(one)}\n".encode())
    sys.stdout.flush()


def as_json(value: Any) -> str:
    return escaped(json.dumps(value, ensure_ascii=False, allow_nan=False))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Counts are right-aligned, with separators."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = list(rows)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        counts = bool(cells) and isinstance(cells[0][position], int)
        grid.add_column(Text(escaped(heading)), justify="right" if counts else "left", overflow="fold")
    for row in cells:
        grid.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else escaped(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(grid)


def type_of(column: "Column") -> str:
    """Write a column's type with its format, or say that no value has decided it yet."""
    if column.holds_ids:
        return f"{column.type} ({f'hash {column.hash}' if column.hash else 'vocabulary'})"
    if column.format:
        return f"{column.type} ({column.format})"
    return column.type if column.bound else "no value yet"

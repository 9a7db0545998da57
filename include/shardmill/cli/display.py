"""Printing. Users' text is never read as markup, and cannot send control codes to a terminal."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shardmill.messages import escaped
from shardmill.spec.columns import Column

_PIPE_WIDTH = 1000
"""A table that goes to a file or a pipe is this wide at most, so that its rows stay on one line."""

_strict_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def say(text: str) -> None:
    """Print a line for people."""
    print(escaped(text))


def json_lines(objects: Iterable[Any]) -> None:
    """Print each object as a line of JSON."""
    write("".join(as_json(one) + "\n" for one in objects))


def write(text: str) -> None:
    """Print text as UTF-8 whatever the locale, and add no line break."""
    sys.stdout.buffer.write(escaped(text).encode())
    sys.stdout.flush()


def as_json(value: Any) -> str:
    """Encode a value as JSON. It has no number for "Infinity", "-Infinity" or "NaN", so they are strings."""
    try:
        return _strict_json(value)
    except ValueError:
        return _strict_json(_with_finite_numbers(value))


def _with_finite_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_finite_numbers(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Counts are right-aligned, with separators."""
    cells = list(rows)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        counts = bool(cells) and isinstance(cells[0][position], int)
        grid.add_column(Text(escaped(heading)), justify="right" if counts else "left", overflow="fold")
    for row in cells:
        grid.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else escaped(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(grid)


def type_of(column: Column) -> str:
    """Write a column's type with its format, or say that no value has decided it yet."""
    if column.holds_ids:
        return f"{column.type} ({f'hash {column.hash}' if column.hash else 'vocabulary'})"
    if column.format:
        return f"{column.type} ({column.format})"
    return column.type if column.bound else "no value yet"

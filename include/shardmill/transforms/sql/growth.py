"""Limiting the functions whose results can be of any size, such as `range` and `repeat`.

DuckDB's memory limit does not cover the values that expressions make. So each such call first tells a meter
how many bytes it needs, and gets NULL for an argument once its query has asked for too many. The meter raises
no error in SQL, which `TRY` could hide: it is read after the query.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.transforms.sql.connection import connection, per_thread, select
from shardmill.transforms.sql.syntax import Node, parsed, written

MOST_BYTES = 16 * 2**20
"""What one query may ask for, and so also one row."""
WANTED = "shardmill_wanted"
"""A column that says which rows count. The meter takes it too, or DuckDB would call it once for constants."""
_METER = "shardmill_meter"
_SHORT = 32
"""Padding or a replacement of up to so many characters needs no meter."""


def _number(name: str) -> str:
    times = (f"epoch(TRY_CAST({name} AS {type_}))" for type_ in ("TIMESTAMP", "INTERVAL"))
    return f"coalesce(TRY_CAST({name} AS DOUBLE), {', '.join(times)})"


_RANGE = {1: "8 * a0::DOUBLE", 2: "8 * (a1::DOUBLE - a0::DOUBLE)"}
_RANGE[3] = f"8 * ({_number('a1')} - {_number('a0')}) / nullif({_number('a2')}, 0)"
_MATCHES = "(strlen(regexp_replace(a0, a1, '.', a3)) - strlen(regexp_replace(a0, a1, '', a3)))"
_SIZES: dict[tuple[str, int], tuple[int, str]] = {
    **{(name, count): (0, size) for name in ("range", "generate_series") for count, size in _RANGE.items()},
    **{(name, count): (1, "8 * a1::DOUBLE") for name in ("list_resize", "array_resize") for count in (2, 3)},
    ("equi_width_bins", 4): (2, "8 * a2::DOUBLE"),
    ("repeat", 2): (1, "a1::DOUBLE * strlen(a0::VARCHAR) * if(typeof(a0) LIKE '%]', 4, 1)"),
    ("bitstring", 2): (1, "a1::DOUBLE"),
    ("lpad", 3): (1, "a1::DOUBLE"),
    ("rpad", 3): (1, "a1::DOUBLE"),
    ("replace", 3): (2, "(strlen(a0) - strlen(replace(a0, a1, ''))) / nullif(strlen(a1), 0) * strlen(a2)"),
    ("regexp_replace", 4): (2, f"{_MATCHES}::DOUBLE * strlen(a2)"),
}
"""By function and count of arguments: the argument that decides its size, and the bytes that it makes."""
_MAKE_TEXT = ("lpad", "rpad", "replace", "regexp_replace")
_MAPS = ("list_transform", "list_apply", "array_transform", "array_apply", "apply")
_WIDTHS = {"printf": r"%%|%[^a-zA-Z%]*", "format": r"\{\{|\{(?:[^{}]|\{\d*\})*\}"}
"""The places in a format that can have a width."""


class TooLargeError(DataError):
    """A query asked for more than the meter allows."""


class _Meter(threading.local):
    limit: float = MOST_BYTES
    asked: float = 0
    """By the query in hand."""
    peak: float = 0
    """The most that a query has asked for or given back."""


_meter = _Meter()


@contextmanager
def allowing(limit: int) -> Iterator[_Meter]:
    """Let each query of this thread ask for so many bytes, until the block is left."""
    before, _meter.limit, _meter.peak = _meter.limit, limit, 0
    try:
        yield _meter
    finally:
        _meter.limit = before


def query(expressions: Sequence[str], table: pa.Table) -> list[pa.Array]:
    """Evaluate some expressions on every row. Raises a `QueryError` if any fails, or a `TooLargeError`."""
    selected = ", ".join(f"{sql} AS result_{number}" for number, sql in enumerate(expressions))
    results = _select_with_meter(selected, table) if is_metered(selected) else select(selected, table)
    return [column.combine_chunks() for column in results.columns]


def _select_with_meter(selected: str, table: pa.Table) -> pa.Table:
    _install_meter()
    _meter.asked = 0
    try:
        results = select(selected, table)
    finally:  # the NULLs that the meter gave make the results wrong, and may have caused an error
        if _meter.asked > _meter.limit:
            raise TooLargeError
    _meter.peak = max(_meter.peak, _meter.asked, results.nbytes)
    return results


@per_thread
def _install_meter() -> None:
    options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
    connection().create_function(_METER, _count, cast(Any, ["DOUBLE", "BOOLEAN"]), "BOOLEAN", **options)


def _count(sizes: pa.ChunkedArray, _wanted: pa.ChunkedArray) -> pa.Array:
    array = sizes.combine_chunks()
    _meter.asked += float(np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset).sum())
    bits = (b"\xff" if _meter.asked <= _meter.limit else b"\0") * (len(array) // 8 + 1)
    return pa.Array.from_buffers(pa.bool_(), len(array), [None, pa.py_buffer(bits)])


def is_metered(sql: str) -> bool:
    return _METER in sql


@lru_cache(maxsize=1024)
def metered(sql: str) -> str:
    """Write a checked expression again, with a meter at each call that can make a value of any size."""
    tree = parsed(sql)
    with_meters = _with_meters(tree, in_lambda=False)
    return sql if with_meters == tree else written(with_meters)


def _with_meters(part: Any, *, in_lambda: bool) -> Any:
    if isinstance(part, list):
        return [_with_meters(child, in_lambda=in_lambda) for child in part]
    if not isinstance(part, dict):
        return part
    inside = in_lambda or part.get("class") == "LAMBDA"
    node = {key: _with_meters(child, in_lambda=inside) for key, child in part.items()}
    arguments = [one["expression"] for one in node["arguments"]] if node.get("class") == "FUNCTION" else []
    if arguments and (found := _size(node["function_name"].lower(), arguments, in_lambda)):
        # Text in quotes takes its type from the call, which it would not do inside a CASE.
        place = next((at for at in (found[0], *range(len(arguments))) if not _is_text(arguments[at])), 0)
        size = f"least(greatest(({found[1]})::DOUBLE, 0), 1e30)"  # never NULL or NaN
        guard = parsed(f"CASE WHEN NOT {WANTED} THEN NULL WHEN {_METER}({size}, {WANTED}) THEN a{place} END")
        node["arguments"][place]["expression"] = _filled(guard, arguments)
    return node


def _size(name: str, arguments: Sequence[Node], in_lambda: bool) -> tuple[int, str] | None:
    """Give a call's entry as in `_SIZES`. None if it needs no meter."""
    if name in _MAPS and in_lambda:  # as for all pairs of a list's elements
        return 0, "8 * len(a0)"
    if name in _WIDTHS:
        return _size_of_format(name, arguments)
    found = _SIZES.get((name, len(arguments)))
    if found and name in _MAKE_TEXT and (text := _literal(arguments[found[0]])) is not None:
        length = int(text) if name.endswith("pad") and text.isdecimal() else len(text)
        return found if length > _SHORT else None
    return found


def _size_of_format(name: str, arguments: Sequence[Node]) -> tuple[int, str] | None:
    """Add up the widths in a format: those that it spells out, and those that it takes from arguments."""
    numbers = [f"greatest(abs(TRY_CAST(a{at} AS DOUBLE)), 0)" for at in range(1, len(arguments))]
    if (format_ := _literal(arguments[0])) is None:
        places = f"regexp_extract_all(a0, '{_WIDTHS[name]}')::VARCHAR"
        spelled = rf"coalesce(list_sum(regexp_extract_all({places}, '\d+')::DOUBLE[]), 0)"
        takes_widths = rf"regexp_matches({places}, '\*|:[^}}]*\{{')"
        return 0, f"{spelled} + if({takes_widths}, {' + '.join(numbers) or 0}, 0)"
    sizes: list[str] = []
    taken = 0
    for place in re.findall(_WIDTHS[name], format_):
        if place in ("%%", "{{"):
            continue
        taken += name == "format"  # there the value comes before its width
        for index in re.findall(r"\*(\d*)" if name == "printf" else r"(?<!^)\{(\d*)\}", place):
            at = int(index) - (name == "printf") if index else taken
            sizes, taken = sizes + numbers[at : at + 1], taken + 1
        taken += name == "printf"
        sizes += [width for width in re.findall(r"[1-9]\d*", place) if float(width) > _SHORT]
    return (0, " + ".join(sizes)) if sizes else None


def _literal(node: Node) -> str | None:
    return node.get("literal", {}).get("text")  # type: ignore[no-any-return]


def _is_text(node: Node) -> bool:
    return bool(node.get("literal", {}).get("kind") == "STRING")


def _filled(part: Any, arguments: Sequence[Node]) -> Any:
    """Put a call's arguments in place of the names `a0`, `a1` and so on."""
    if isinstance(part, list):
        return [_filled(child, arguments) for child in part]
    if not isinstance(part, dict):
        return part
    if part.get("class") == "COLUMN_REF" and part["column_names"] != [WANTED]:
        return arguments[int(part["column_names"][0][1:])]
    return {key: _filled(child, arguments) for key, child in part.items()}

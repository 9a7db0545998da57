"""Reading cells that hold lists of text, or elements with a stated separator, as in `Drama|Romance`."""

import ast
import json
import re
from array import array
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import Bytes, Ints, OutInts, as_bytes, kernel, load8, on_demand
from shardmill.rows.arrow import Heaps
from shardmill.rows.rows import trimmed
from shardmill.rows.slices import length_of, slice_at

# Every repeat is possessive, so the matcher keeps nothing to go back to, however long an item is.
_QUOTED = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_ITEM = re.compile(rf"""\s*+(?:({_QUOTED})\s*+,?|([^,"'\s][^,]*+),?)""")
_NULL_OR_NESTED = re.compile(r"null|[\[{]")
_NUMPY_REPR = re.compile(rf"np\.str_\(({_QUOTED})\)")


def text_lists(cells: Iterable[str], heaps: Heaps) -> tuple[Ints, NDArray[np.bool_]]:
    """Read cells as lists of text. Returns the lists, and which cells are one.

    Items go straight into flat arrays: as Python objects they would take many times the cell's size.
    """
    text, items, base = bytearray(), array("q"), heaps.text_size
    offsets, good = [0], []
    for cell in cells:
        try:
            for item in map(str.encode, _items(cell)):  # this fails if an escape made half a character
                items.append(slice_at(base + len(text), len(item)))
                text += item
            good.append(True)
        except (ValueError, SyntaxError):
            del items[offsets[-1] :]
            good.append(False)
        offsets.append(len(items))
    heaps.add_text(as_bytes(memoryview(text)))
    return heaps.add_lists(np.frombuffer(items, np.int64), np.array(offsets)), np.array(good, np.bool_)


def _items(cell: str) -> Iterator[str]:
    """Split a list as JSON, Python, NumPy or Postgres writes it, or words with commas between them.

    Raises `ValueError` at the first place where no item starts, so no text is searched twice.
    """
    inner = cell.strip()
    brackets = inner[:1] + inner[-1:]
    if brackets in ("[]", "{}", "()"):
        inner = inner[1:-1].strip()
    elif brackets[:1] in ("[", "{"):
        raise ValueError("a bracket is never closed")
    if inner.startswith("np.str_("):
        inner = _NUMPY_REPR.sub(r"\1", inner)
    at, starts_quoted = 0, inner[:1] in ("'", '"')
    if brackets == "[]" and not starts_quoted and _NULL_OR_NESTED.search(inner) and _is_json(cell):
        raise ValueError("a JSON array holds a null, an array or an object")
    while at < len(inner):
        found = _ITEM.match(inner, at)
        if not found:
            raise ValueError("an item is empty, or its quote is never closed")
        (quoted, bare), at = found.groups(), found.end()
        if bool(quoted) != starts_quoted and brackets != "{}":  # only Postgres mixes them
            raise ValueError("some items are quoted and some are not, as in ['a', None]")
        yield _unquoted(quoted) if quoted else bare.strip()


def _is_json(cell: str) -> bool:
    try:
        msgspec.json.decode(cell, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _unquoted(item: str) -> str:
    if "\\" not in item and item.isprintable():
        return item[1:-1]
    return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))


def split_at(separator: str, text: Bytes, cells: Ints) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Cut cells into elements without the spaces around them. Also gives where each cell's start.

    A run of spaces is one separator. Elsewhere two in a row have an empty element between them.
    """
    mark = separator.encode()
    elements = np.empty((length_of(cells) // len(mark) + 1).sum(), np.int64)
    offsets = np.zeros(len(cells) + 1, np.int64)
    _split(text, cells, as_bytes(mark), not separator.strip(" "), elements, offsets)
    return elements[: offsets[-1]], offsets


@on_demand
@kernel
def _split(text: Bytes, cells: Ints, mark: Bytes, in_runs: bool, elements: OutInts, offsets: OutInts) -> None:
    count = 0
    for i in range(len(cells)):
        start, end = trimmed(text, cells[i])
        at = start
        while at <= end:
            same = 0
            while same < len(mark) and at + same < end and load8(text, at + same) == load8(mark, same):
                same += 1
            if same == len(mark) or at == end:
                first, last = trimmed(text, slice_at(start, at - start))
                if first < last or not in_runs:
                    elements[count] = slice_at(first, last - first)
                    count += 1
                start = at = at + len(mark)
            else:
                at += 1
        offsets[i + 1] = count

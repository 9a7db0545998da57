"""Parses a few cells on their own, to try a way of writing numbers on them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels import Bytes, as_bytes
from shardmill.rows.slices import slices_of
from shardmill.sources import kinds
from shardmill.sources.text.cells import CellParser, CellRule


def packed_cells(cells: Sequence[str]) -> tuple[Bytes, NDArray[np.int64]]:
    encoded = [cell.encode() for cell in cells]
    return as_bytes(b"".join(encoded)), slices_of(encoded)


def kinds_of(cells: Sequence[str], decimal: str, thousands: str) -> int:
    text, packed = packed_cells(cells)
    found = CellParser([CellRule(0, decimal=decimal, thousands=thousands)]).parse(text, packed[:, None])[1]
    return int(np.bitwise_or.reduce(found, axis=None))


def are_numbers(cells: Sequence[str], decimal: str, thousands: str) -> bool:
    return not kinds_of(cells, decimal, thousands) & kinds.VALUE & ~kinds.NUMBER

"""How many of a column's values are listed with their counts, and how a value is written."""

import numpy as np
from numpy.typing import NDArray

from shardmill.formats.columns import element_type

LIST_BYTES = 2**19
LONGEST_LISTED = 2**12
_NUMBERS_WHEN_CUT = 32


def map_bits(type_: str) -> int:
    """The size of the frequent-items sketch. Text needs whole vocabularies; floats seldom repeat."""
    return {"string": 14, "float32": 6, "float64": 6}.get(element_type(type_), 11)


def list_limit(type_: str) -> int:
    """The most values that can be listed: what that sketch holds without error."""
    return 3 << map_bits(type_) - 2


def shortlist(
    type_: str, counts: NDArray[np.int64], sizes: NDArray[np.int64], error: int
) -> tuple[NDArray[np.int64], int]:
    """Which counted values to list, commonest first, and the greatest count among the others.

    All are listed if they fit. Otherwise those seen once go too, which keeps ids and prose out of receipts.
    """
    order = np.argsort(-counts, kind="stable")
    fits = len(counts) <= list_limit(type_) and sizes.sum() <= LIST_BYTES
    if not error and fits and sizes.max(initial=0) <= LONGEST_LISTED:
        return order, 0
    limit = list_limit(type_) if element_type(type_) == "string" else _NUMBERS_WHEN_CUT
    kept = order[(counts[order] > 1) & (sizes[order] <= LONGEST_LISTED)][:limit]
    kept = kept[np.cumsum(sizes[kept]) <= LIST_BYTES]
    return kept, int(np.delete(counts, kept).max(initial=0))


def as_stored(type_: str, number: float) -> float:
    """A number as a column of this type would hold it."""
    with np.errstate(over="ignore"):
        return float(np.float32(number)) if element_type(type_) == "float32" else number


def parse(type_: str, text: str) -> int | float | str:
    """A key of `Tally.counts` as a value. Bools and timestamps are integers, as they are stored."""
    element = element_type(type_)
    return text if element == "string" else float(text) if element.startswith("float") else int(text)


def show(type_: str, value: float | str) -> str:
    """A value as a person would write it."""
    element = element_type(type_)
    if isinstance(value, str):
        return value
    if element == "timestamp":
        return f"{np.datetime64(int(value), 'us')}".removesuffix(".000000") + "Z"
    if element == "bool":
        return "true" if value else "false"
    return str(np.float32(value)) if element == "float32" else str(value)


def brief(type_: str, value: float | str | None) -> str:
    """A value or a mean, rounded for a table. Integers stay whole."""
    if value is None or isinstance(value, str):
        return value or ""
    if element_type(type_) == "timestamp":
        return (
            show(type_, value // 10**6 * 10**6).replace("T", " ").removesuffix("Z").removesuffix(" 00:00:00")
        )
    if isinstance(value, int):
        return show(type_, value) if element_type(type_) == "bool" else f"{value:,}"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def brief_spread(type_: str, std: float | None) -> str:
    if std is None or element_type(type_) != "timestamp":
        return brief("float64", std)
    return duration(std / 10**6)


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


def percent(share: float) -> str:
    """Only nothing reads as 0%, and only everything as 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"

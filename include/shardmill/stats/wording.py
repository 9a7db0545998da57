"""Values and figures as people write them, for the table, the page and the gates' messages."""

import math
from collections.abc import Callable
from dataclasses import replace

from shardmill.format.statistics import Tally
from shardmill.messages import clipped, duration
from shardmill.rows.types import element_of
from shardmill.spec.columns import Column, element_type
from shardmill.stats.summary import Summary, describe

_SECOND = 10**6  # in a timestamp's microseconds


def show(type_: str, value: float | str) -> str:
    """Write a stored value as a person would."""
    return value if isinstance(value, str) else element_of(type_).printed(value)


def brief(column: Summary, value: float | str | None) -> str:
    """Round a column's value or mean for a table, but not so far as to hide its spread."""
    element = element_of(column.type)
    if value is None or isinstance(value, str):
        return value or ""
    if element.is_time:
        second = element.printed(value // _SECOND * _SECOND)
        return second.removesuffix("Z").replace("T", " ").removesuffix(" 00:00:00")
    if element.is_bool and isinstance(value, int):
        return element.printed(value)
    # The digits from the value's first down to the second of its standard deviation.
    significant = _magnitude(value) - _magnitude(column.std) + 2 if column.std else element.digits
    return _number(value, min(significant, element.digits))


def brief_spread(column: Summary) -> str:
    """Write a column's standard deviation for a table."""
    if column.std is None:
        return ""
    return duration(column.std / _SECOND) if element_of(column.type).is_time else _number(column.std)


def _number(value: float, digits: int = 0) -> str:
    """Write four digits or more, and all those before the point. A year gets no comma."""
    comma = "," * (abs(value) >= 10_000)
    if isinstance(value, int):
        return f"{value:{comma}}"
    whole = _magnitude(value + math.copysign(0.5, value)) + 1 if abs(value) < 1e12 else 0
    return f"{value:{comma}.{max(4, whole, digits)}g}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def percent(share: float) -> str:
    """Write a share as a percentage. Only nothing reads as 0%, and only everything as 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def is_categorical(summary: Summary) -> bool:
    return element_type(summary.type) in ("string", "bool") or summary.holds_ids


def typical(tally: Tally | None, column: Column, id_label: Callable[[int], str] = "id {}".format) -> str:
    """Write a column's median and middle 90%, or its commonest value."""
    if not (tally and tally.values):
        return "no values"
    summary = replace(describe(tally, tally.count), holds_ids=column.holds_ids)
    if summary.quantiles and not is_categorical(summary):
        low, median, high = (brief(summary, summary.quantiles[rank]) for rank in (0.05, 0.5, 0.95))
        if summary.min != summary.max and summary.quantiles[0.25] == summary.quantiles[0.75]:
            return f"{median} (mean {brief(summary, summary.mean)}, up to {brief(summary, summary.max)})"
        return median if low == high else f"{median} ({low} to {high})"
    for value, count in summary.commonest.items():
        label = id_label(int(value)) if column.holds_ids else brief(summary, value)
        return f"{clipped(label, 80)} ({percent(count / summary.values)})"
    return "no common value"

"""Values and figures as people write them, for the table, the page and the gates' messages."""

import math

from shardmill.messages import duration
from shardmill.rows.types import element_of
from shardmill.stats.summary import Summary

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

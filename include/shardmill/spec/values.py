"""The kinds of value that settings share: durations, sizes, lists that may be one item, and sections."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, StrictInt

T = TypeVar("T")

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST = 10_000 * 366 * 86_400
"""More than lies between any two dates, and little enough that a time minus two of them fits an int64."""


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(
        r"(\d+(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?|)", value
    ):
        return float(found[1]) * _SECONDS[found[2][:1] or "s"]
    raise ValueError("must be seconds, or a length of time such as 90m, 6h or 1d")


_AS_SECONDS = BeforeValidator(_seconds, json_schema_input_type=float | str)
Duration = Annotated[float, Field(gt=0, allow_inf_nan=False), _AS_SECONDS]
"""Seconds, which a spec can also give as `90m`, `6h` or `1d`."""
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False), _AS_SECONDS]
"""A duration that may be 0."""


def in_microseconds(seconds: float | None) -> int:
    """Convert a duration to the unit of timestamps. None has no limit."""
    return round(min(_LONGEST if seconds is None else seconds, _LONGEST) * 10**6)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def without_nul(paths: T) -> T:
    """Check a path, or several."""
    if isinstance(paths, str | tuple) and "\0" in "".join(paths):
        raise ValueError("a path cannot hold the character NUL")
    return paths


def may_be_blank(section: Any) -> BeforeValidator:
    """Let a section of this type be read as empty when its lines are all commented out."""
    return BeforeValidator(lambda value: {} if value is None else value, section | None)


Size = Annotated[ByteSize, Field(ge=1, lt=2**63)]
Name = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str | float])]
Paths = Annotated[Texts, AfterValidator(without_nul)]
Selectors = Annotated[
    tuple[StrictInt | str, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str | int])
]

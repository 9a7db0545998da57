"""Lengths of time, which a spec gives in seconds or as `90m`, `6h` or `1d`."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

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
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False), _AS_SECONDS]
"""A duration that may be 0."""


def in_microseconds(seconds: float | None) -> int:
    """Convert a duration to the unit of timestamps. None has no limit."""
    return round(min(_LONGEST if seconds is None else seconds, _LONGEST) * 10**6)

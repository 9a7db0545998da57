"""Refuses a file for all the columns that cannot be stored, with settings that deal with them at once."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.messages import clipped, few, quoted, settings

ENCRYPTED = pa.opaque(pa.null(), "encrypted", "shardmill")
"""Stands in for the type of a column that cannot be read without a key."""
_PANDAS_TYPES = {
    "pandas.period": "a pandas Period (.dt.to_timestamp() makes it a time)",
    "pandas.interval": "a pandas Interval (.astype(str) makes it text)",
}


class Unstorable(NamedTuple):
    """A column that no type holds without loss."""

    name: str
    fault: str
    """The message puts the column's name before it."""
    as_text: bool = False
    """Whether it can be declared a string."""
    rounded: str | None = None
    """The type that rounds it, if there is one."""


def described(type_: pa.DataType) -> str:
    """Say what a column of an unusable type is."""
    if type_ == ENCRYPTED:
        return "is encrypted"
    name = getattr(type_, "type_name", None) or getattr(type_, "extension_name", None) or str(type_)
    return f"is {_PANDAS_TYPES[name]}" if name in _PANDAS_TYPES else f"has the type {clipped(name, 80)}"


def refusal(columns: Sequence[Unstorable], dropped: Sequence[int | str]) -> DataError:
    """Word the error. `dropped` is the spec's `drop`, which the proposed one must include."""
    as_text = {one.name: "string" for one in columns if one.as_text}
    rounded = {one.name: one.rounded for one in columns if one.rounded}

    def advice(purpose: str, types: dict[str, str]) -> str:
        changes: dict[str, object] = {f"columns.{name}.type": type_ for name, type_ in types.items()}
        if others := [one.name for one in columns if one.name not in types]:
            changes["drop"] = [*dropped, *others]
        return f"To {purpose}, set {settings(changes)}."

    it = "them" if columns[1:] else "it"
    faults = few([f"column {quoted(one.name)} {one.fault}" for one in columns], 20)
    sentences = [f"{faults}. No column type holds {it} without loss."]
    if as_text:
        some = it if len(as_text) == len(columns) else "some"
        sentences.append(advice(f"keep {some} as text", as_text))
    if rounded:
        sentences.append(advice("round the values", as_text | rounded))
    if len(rounded) < len(columns):
        sentences.append(advice(f"leave {it} out", {}))
    return DataError(" ".join(sentences))

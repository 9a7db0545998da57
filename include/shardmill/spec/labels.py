"""A label table that is too large to stand in every plan and manifest, which refer to it instead."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ValidationInfo

from shardmill.documents import digest
from shardmill.errors import SpecError
from shardmill.spec.values import without_nul

LabelEntries = dict[str, int] | dict[str, str]
LabelType = Literal["int64", "string"]
Loader = Callable[[str], LabelEntries]
"""Reads the table with a digest. Documents are validated with one as their context."""

MOST_INLINE = 10_000
"""The most entries of a table that stays in the manifest, to which it adds up to a few hundred kB."""
_REFERENCE = re.compile(r"label-table:([0-9a-f]{24}):(int64|string)")


class LabelTable(Mapping[str, Any]):
    """A large table, known by its digest. Its entries are read when they are first needed."""

    def __init__(self, digest_: str, type_: LabelType, load: Loader | None) -> None:
        self.digest, self.type, self._load = digest_, type_, load

    @classmethod
    def of(cls, entries: LabelEntries) -> Self:
        table = cls(digest(json.dumps(entries, sort_keys=True)), label_type(entries), None)
        table.entries = entries
        return table

    @property
    def reference(self) -> str:
        return f"label-table:{self.digest}:{self.type}"

    @cached_property
    def entries(self) -> LabelEntries:
        if self._load is None:
            raise SpecError(
                f"{self.reference} is stored in a dataset. Give the path of the table's CSV file."
            )
        return self._load(self.digest)

    def __getitem__(self, text: str) -> Any:
        return self.entries[text]

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelTable) and self.digest == other.digest

    def __repr__(self) -> str:
        return self.reference


def label_type(table: Mapping[str, Any]) -> LabelType:
    if isinstance(table, LabelTable):
        return table.type
    return "int64" if all(isinstance(value, int) for value in table.values()) else "string"


def checked_labels(labels: Any, info: ValidationInfo) -> Any:
    """Check a spec's `labels`, and turn a large table, or a reference to one, into a `LabelTable`."""
    if isinstance(labels, dict):
        if not labels or "" in labels.values():
            raise ValueError("neither the label table nor a label may be empty")
        return LabelTable.of(labels) if len(labels) > MOST_INLINE else labels
    if isinstance(labels, str) and (found := _REFERENCE.fullmatch(labels)):
        return LabelTable(found[1], "int64" if found[2] == "int64" else "string", info.context)
    return without_nul(labels)


def recorded_labels(labels: Any) -> Any:
    return labels.reference if isinstance(labels, LabelTable) else labels


def references(spec: Mapping[str, Any]) -> dict[str, str]:
    """Find the tables that a recorded spec refers to: their digests, by the key under `columns`."""
    labels = {key: rule.get("labels") for key, rule in spec.get("columns", {}).items()}
    found = {key: _REFERENCE.fullmatch(one) for key, one in labels.items() if isinstance(one, str)}
    return {key: match[1] for key, match in found.items() if match}


def inlined(spec: Mapping[str, Any], load: Loader) -> dict[str, Any]:
    """Put the entries of each table in place of its reference in a recorded spec."""
    rules = {key: spec["columns"][key] | {"labels": load(name)} for key, name in references(spec).items()}
    return {**spec, "columns": spec["columns"] | rules} if rules else dict(spec)

"""A source's spans, in order, as arrays: a 5 TB source has millions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.receipts import Place, Span

SPAN = np.dtype([(name, np.int64) for name in Span._fields])


def packed(spans: Iterable[Span]) -> NDArray[np.void]:
    return np.array(list(spans), np.int64).reshape(-1, len(Span._fields)).view(SPAN)[:, 0]


@dataclass(frozen=True)
class SpanChain:
    table: SourceTable
    spans: NDArray[np.void]

    @classmethod
    def of(cls, table: SourceTable, parts: Iterable[NDArray[np.void]]) -> Self:
        spans = np.concatenate([packed(()), *parts])
        return cls(table, spans[np.argsort(spans["start"], kind="stable")])

    @property
    def records(self) -> int:
        return int(self.spans["records"].sum())

    @property
    def rejects(self) -> int:
        return int(self.spans["rejects"].sum())

    @property
    def data_bytes(self) -> int:
        """The stored bytes that hold the records."""
        table = self.table
        return table.end - table.begin if not table.packing and table.row_groups is None else table.file.bytes

    def extent(self) -> tuple[int, int]:
        """Give the offsets that the spans must cover. A stream's one span counts its stored bytes."""
        return (0, self.table.file.bytes) if self.table.stream else (self.table.begin, self.table.end)

    def first_break(self) -> tuple[int, int] | None:
        """Find the first gap or overlap: where one span stops, and where the next starts."""
        begin, end = self.extent()
        stops, starts = np.append(begin, self.spans["stop"]), np.append(self.spans["start"], end)
        breaks = np.flatnonzero(stops != starts)
        return (int(stops[breaks[0]]), int(starts[breaks[0]])) if len(breaks) else None

    def first_lines(self) -> dict[int, int]:
        """Give the line on which each span with rejects starts."""
        if self.table.stream:
            return {self.table.begin: self.table.first_line}
        lines = self.table.first_line + np.cumsum(self.spans["lines"]) - self.spans["lines"]
        chosen = self.spans["rejects"] > 0
        return dict(zip(self.spans["start"][chosen].tolist(), lines[chosen].tolist(), strict=True))

    def where(self, place: Place) -> str:
        if self.table.row_groups is not None:
            return f"{self.table.file.uri}, row {place.offset + 1}"
        earlier = 0 if self.table.stream else self.spans["lines"][self.spans["start"] < place.span].sum()
        line = self.table.first_line + int(earlier) + place.line
        return f"{self.table.file.uri}, byte {place.offset} (line {line})"

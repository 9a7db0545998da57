"""Gathering evidence about records as they are read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import DataError
from shardmill.format.receipts import UNFINISHED, Cause, CellExample, Findings, Reject, Span
from shardmill.format.recipe import Field
from shardmill.format.sources import MOST_EXAMPLES, Matches
from shardmill.kernels import FlagGrid, Ints, OutIntGrid, kernel
from shardmill.sources import kinds
from shardmill.sources.base import FatalRecordError
from shardmill.sources.records import FROM_EXPRESSION, NO_SPLIT, LookedUp, Records
from shardmill.transforms.pipeline import Transforms

_MAKE_TEXT = kinds.VALUE & ~kinds.NUMBER | kinds.CODE | kinds.PAST_2_53
"""The kinds that explain why an inferred column is text."""
# The lines of the totals, each with an entry per field: its kinds, its numbers, and its other values.
_KINDS, _NUMBERS, _OTHERS, _TOTALS = range(4)
PLAINLY_TEXT = 20
"""A column with more words than this, and more words than numbers, needs no explaining as text."""
_EXAMPLE_LENGTH, _REJECT_LENGTH = 100, 200


class FindingsCollector:
    """Collects the findings of one span as its records go by, and knows where each record stands."""

    def __init__(self, transforms: Transforms, start: int, watched: NDArray[np.int64]) -> None:
        """`watched` comes from `watched_kinds`."""
        self._transforms, self._start, self._watched = transforms, start, watched
        self.offset, self.lines = start, 0
        """Where the records that are being read begin."""
        self.records = self.rejects = self._multiline = self._empty = 0
        self._totals = np.zeros((_TOTALS, len(watched)), np.int64)
        self._dates = np.zeros(len(watched), np.int64)
        self._examples: list[CellExample] = []
        self._causes: dict[str, Cause] = {}
        self._warning = ""
        self._dropped, self._first_dropped = Counter[str](), dict[str, int]()
        self._matches: dict[str, Matches] = {}

    def advance(self, records: Records) -> None:
        """Move past records that were observed, once nothing more is asked about where they stand."""
        self.offset += records.origin.size
        self.lines += records.origin.line_count

    def observe(self, records: Records) -> None:
        """Take in the evidence of the next records, which have been transformed."""
        known, faults = self._totals[_KINDS].copy(), records.cell_faults
        self._empty += _tally(records.kinds, faults, self._totals)
        self._multiline += records.origin.multiline_count
        self._warning = self._warning or records.origin.warning()
        self.records += len(records.faults)
        seen, numbers, others = self._totals
        undecided = self._watched == _MAKE_TEXT
        dated = undecided & (seen & kinds.DATES != 0)
        for field in np.flatnonzero(dated).tolist():
            self._dates[field] += np.count_nonzero(
                (records.kinds[:, field] & kinds.DATES != 0) & (faults == 0)
            )
        fresh = seen & ~known & (self._watched | kinds.NUMBER * dated)
        # A column that is plainly text needs no example of its text.
        plain = others - self._dates > np.maximum(numbers + self._dates, PLAINLY_TEXT)
        fresh[undecided & plain] &= ~(kinds.TEXT | kinds.CODE)
        for field in np.flatnonzero(fresh).tolist():
            self._keep_examples(records, field, int(fresh[field]))
        for name, looked_up in records.looked_up.items():
            self._count_matches(name, looked_up)
        if records.faults.any():
            self._dropped += records.dropped
            self._first_dropped |= records.first_dropped(self._dropped.keys() - self._first_dropped)
            if records.rejected.any():
                self._count_causes(records)

    def reject(self, records: Records, record: int) -> Reject:
        text = records.origin.text(record)
        return Reject(
            **self.place(records, record), reason=self._transforms.explain(records, record).reason, text=text
        )

    def span(self) -> Span:
        return Span(self._start, self.offset, 0, self.lines, self.records, self.rejects)

    def findings(self, fatal: Reject | None = None) -> Findings:
        seen, numbers, others = map(tuple, self._totals.tolist())
        return Findings(
            kinds=seen,
            numbers=numbers,
            others=others,
            dates={field: int(self._dates[field]) for field in np.flatnonzero(self._dates).tolist()},
            examples=tuple(self._examples),
            causes=self._causes,
            dropped=dict(sorted(self._dropped.items())),
            first_dropped=self._first_dropped,
            lookups=self._matches,
            multiline_records=self._multiline,
            empty_rows=self._empty,
            warning=self._warning,
            fatal=fatal,
        )

    def stopped(self, error: DataError) -> tuple[Span, Findings]:
        """End the span at a fault that refuses the source."""
        fatal = Reject(offset=self.offset, span=self._start, line=self.lines, reason=str(error), text="")
        if isinstance(error, FatalRecordError):
            fatal = fatal.but(
                offset=self.offset + error.skipped, line=self.lines + error.lines, text=error.text
            )
        return self.span()._replace(stop=UNFINISHED), self.findings(fatal)

    def place(self, records: Records, record: int) -> dict[str, int]:
        offset, line = records.origin.place(record)
        return {
            "offset": self.offset + offset,
            "span": self._start,
            "line": self.lines + line,
        }

    def _keep_examples(self, records: Records, field: int, fresh: int) -> None:
        found = records.kinds[:, field] * (records.cell_faults == 0)
        for kind in (1 << bit for bit in range(fresh.bit_length()) if fresh >> bit & 1):
            record = int(np.argmax(found & kind))
            text = records.cell(record, field)[:_EXAMPLE_LENGTH]
            self._examples.append(
                CellExample(**self.place(records, record), field=field, kind=kind, text=text)
            )

    def _count_matches(self, name: str, looked_up: LookedUp) -> None:
        known = self._matches.get(name) or Matches()
        few = looked_up.unmatched[: MOST_EXAMPLES * (len(known.examples) < MOST_EXAMPLES)].tolist()
        examples = tuple(map(looked_up.key, few))
        self._matches[name] = known.plus(looked_up.rows, len(looked_up.unmatched), examples)

    def _count_causes(self, records: Records) -> None:
        bad = np.flatnonzero(records.rejected)
        _, firsts, counts = np.unique(records.faults[bad], return_index=True, return_counts=True)
        for record, count in zip(bad[firsts].tolist(), counts.tolist(), strict=True):
            name, _, advice = self._transforms.explain(records, record)
            if name not in self._causes:
                first, fault = self.reject(records, record), int(records.faults[record])
                self._causes[name] = Cause(
                    count=0,
                    first=first.but(text=first.text[:_REJECT_LENGTH]),
                    advice=records.origin.advice(record, fault) if fault < NO_SPLIT else advice,
                    from_expression=fault >= FROM_EXPRESSION,
                )
            self._causes[name] = self._causes[name].but(count=self._causes[name].count + count)
            self.rejects += count


def kinds_seen(records: Records) -> NDArray[np.int64]:
    """Give, for each field, the kinds of its cells in the records that count as evidence."""
    totals = np.zeros((_TOTALS, records.kinds.shape[1]), np.int64)
    _tally(records.kinds, records.cell_faults, totals)
    return np.asarray(totals[_KINDS])


def watched_kinds(fields: Sequence[Field]) -> NDArray[np.int64]:
    """Give, for each field, the kinds of which a message may need an example."""
    return np.array([_watched(field) for field in fields], np.int64)


def _watched(field: Field) -> int:
    if field.binding == "published":
        return kinds.lossy(field.column)
    return {"inferred": _MAKE_TEXT, "text": kinds.POINT_ZERO | kinds.LIST}.get(field.binding, 0)


@kernel
def _tally(found: FlagGrid, faults: Ints, totals: OutIntGrid) -> int:
    """Add the good records to the totals, and return how many of them are empty."""
    empty = 0
    for row in range(len(found)):
        if faults[row] == 0:
            in_row = 0
            for field in range(found.shape[1]):
                kind = found[row, field]
                in_row |= kind
                totals[_KINDS, field] |= kind
                totals[_NUMBERS, field] += kind & kinds.NUMBER != 0
                totals[_OTHERS, field] += kind & kinds.VALUE & ~kinds.NUMBER != 0
            empty += in_row & ~kinds.STORED_TYPES == kinds.MISSING
    return empty

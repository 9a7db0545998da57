"""Merges the findings of a source's ranges."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from shardmill.format.receipts import Cause, CellExample, Findings, Reject
from shardmill.format.sources import Matches


class FindingsMerger:
    """The findings of any number of ranges, added in any order."""

    def __init__(self, parts: Iterable[Findings] = ()) -> None:
        self._totals: np.ndarray | None = None
        self._dates, self._dropped = Counter[int](), Counter[str]()
        self._first_dropped: dict[str, int] = {}
        self._examples: dict[tuple[int, int], CellExample] = {}
        self._causes: dict[str, Cause] = {}
        self._matches: dict[str, Matches] = {}
        self._fatal: Reject | None = None
        self._multiline = self._empty = 0
        self._warning = ""
        for part in parts:
            self.add(part)

    def add(self, part: Findings) -> None:
        totals = np.array([part.kinds, part.numbers, part.others], np.int64)
        if self._totals is None or not self._totals.size:
            self._totals = totals
        elif totals.size:
            self._totals[0] |= totals[0]
            self._totals[1:] += totals[1:]
        self._dates.update(part.dates)
        self._dropped.update(part.dropped)
        for reason, offset in part.first_dropped.items():
            self._first_dropped[reason] = min(offset, self._first_dropped.get(reason, offset))
        for example in part.examples:
            if example.offset < self._examples.setdefault((example.field, example.kind), example).offset:
                self._examples[example.field, example.kind] = example
        for name, cause in part.causes.items():
            known = self._causes.get(name, cause.but(count=0))
            earlier = min(known, cause, key=lambda one: one.first.offset)
            self._causes[name] = earlier.but(count=known.count + cause.count)
        for name, own in part.lookups.items():
            self._matches[name] = self._matches.get(name, Matches()).plus(
                own.rows, own.unmatched, own.examples
            )
        if part.fatal and (not self._fatal or part.fatal.offset < self._fatal.offset):
            self._fatal = part.fatal
        self._multiline += part.multiline_records
        self._empty += part.empty_rows
        self._warning = max(self._warning, part.warning)

    def findings(self) -> Findings:
        kinds, numbers, others = ((), (), ()) if self._totals is None else map(tuple, self._totals.tolist())
        return Findings(
            kinds=kinds,
            numbers=numbers,
            others=others,
            dates=dict(sorted(self._dates.items())),
            examples=tuple(self._examples.values()),
            causes=self._causes,
            dropped=dict(sorted(self._dropped.items())),
            first_dropped=dict(sorted(self._first_dropped.items())),
            lookups=self._matches,
            multiline_records=self._multiline,
            empty_rows=self._empty,
            warning=self._warning,
            fatal=self._fatal,
        )

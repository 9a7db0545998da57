"""A version's sources, and a shard's, where they may be folded into side files.

`SourceList.read` gives all sources. Its other methods serve uploads and `show` from the manifest itself, or
from a few side files, so that their cost does not grow with the history.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shardmill.errors import FormatError
from shardmill.format.side_files import (
    FoldedSources,
    ShardSources,
    SideFileReader,
    SourceIndex,
    SourcePage,
    key_sum,
)
from shardmill.format.sources import Source


class SourceList:
    """The sources in some pages, and after them those that the manifest holds itself."""

    def __init__(self, stored: "FoldedSources | Sequence[Source]", reader: Any = None) -> None:
        """`reader` is a `SideFileReader`. A manifest that is not folded needs none."""
        self.folded = None if isinstance(stored, Sequence) else stored
        self.pages = self.folded.pages if self.folded else ()
        self.recent = stored if isinstance(stored, Sequence) else stored.recent
        self._reader: SideFileReader = reader

    def __len__(self) -> int:
        return sum(page.count for page in self.pages) + len(self.recent)

    def read(self) -> tuple[Source, ...]:
        """Give all the sources, in order. This reads every page."""
        return tuple(self.outside(()) if self.pages else self.recent)

    def outside(self, pages: Container[str]) -> Iterator[Source]:
        """Give the sources in order, without those in the pages that have these paths."""
        for page in self.pages:
            if page.path not in pages:
                yield from self._reader.sources(page)
        yield from self.recent

    def apart_from(self, other: "SourceList") -> list[Source]:
        """List the sources without those in the pages that another version has too."""
        return list(self.outside({page.path for page in other.pages}))

    def extended(self, new: Iterable[Source]) -> "SourceList":
        recent = (*self.recent, *new)
        return SourceList(self.folded.but(recent=recent) if self.folded else recent, self._reader)

    def totals(self) -> Counter[str]:
        """Add up the sources' `figures`."""
        return added_up([*(page.totals for page in self.pages), *(one.figures() for one in self.recent)])

    def total(self, figure: str) -> int:
        """Add up one of the sources' figures that is also a field of theirs."""
        in_pages = sum(page.totals[figure] for page in self.pages)
        return in_pages + sum(int(getattr(source, figure)) for source in self.recent)

    def key_sum(self) -> str:
        return key_sum([*(page.key_sum for page in self.pages), *(source.key for source in self.recent)])

    def listing(self) -> SourceIndex:
        """List the file that each source was, from one side file, or from the pages if that is lost."""
        try:
            in_pages = self._reader.index(self.folded.index) if self.folded else SourceIndex()
        except FormatError:
            return SourceIndex().extended(self.read())
        return in_pages.extended(self.recent)

    def taken(self) -> list[tuple[str, str]]:
        """List each source's URI and generation."""
        listing = self.listing()
        return list(zip(listing.uris, listing.generations, strict=True))

    def named(self, uris: Collection[str]) -> list[Source]:
        """Find the sources that have these URIs."""
        wanted, listed = set(uris), iter(self.listing().uris if uris else ())
        elsewhere = {page.path for page in self.pages if wanted.isdisjoint([*islice(listed, page.count)])}
        return [source for source in self.outside(elsewhere) if source.uri in wanted]

    def newest_first(self) -> Iterator[Source]:
        """Give the sources by falling `added_in`, and those of one version from the last to the first."""
        waiting: list[tuple[int, int, int, Source | SourcePage]] = [
            (-page.last_added_in, -number, 0, page) for number, page in enumerate(self.pages)
        ]

        def add(number: int, sources: Sequence[Source]) -> None:
            waiting.extend((-one.added_in, -number, -place, one) for place, one in enumerate(sources))
            heapq.heapify(waiting)

        add(len(self.pages), self.recent)
        while waiting:
            _, number, _, item = heapq.heappop(waiting)
            if isinstance(item, SourcePage):
                add(-number, self._reader.sources(item))
            else:
                yield item

    def newest(self, most: int) -> list[Source]:
        """List up to so many sources, the newest first."""
        return list(islice(self.newest_first(), most))

    def arrived_last(self, counts: Callable[[Source], bool]) -> Source | None:
        """Find the source that arrived last, among those that count. One that is converted again is old."""
        added_last = next(filter(counts, self.newest_first()), None)
        if added_last is None or added_last.arrived_in is None:
            return added_last
        return max(filter(counts, reversed(self.read())), key=lambda source: source.rank[0])

    def added_since(self, version: int) -> list[Source]:
        """List the sources that this version or a later one added, in order."""
        older = {page.path for page in self.pages if page.last_added_in < version}
        return [source for source in self.outside(older) if source.added_in >= version]

    def with_rejects(self) -> list[Source]:
        """List sources that have rejects, the newest first: all the recent ones, and those of one page."""
        spoiled = (page for page in self.pages if page.totals["rejected_rows"])
        newest = max(spoiled, key=lambda page: page.last_added_in, default=None)
        sources = self.outside({page.path for page in self.pages if page is not newest})
        return sorted((one for one in sources if one.rejected_rows), key=lambda one: -one.added_in)


@dataclass(frozen=True, eq=False)
class FoldedRows(Mapping[str, int]):
    """A shard's rows by source id."""

    file: ShardSources
    reader: SideFileReader

    def __len__(self) -> int:
        return self.file.count

    def __iter__(self) -> Iterator[str]:
        yield self.file.first
        yield from islice(self.reader.shard_sources(self.file), 1, None)

    def __getitem__(self, key: str) -> int:
        return self.reader.shard_sources(self.file)[key]


def added_up(figures: Iterable[Mapping[str, int]]) -> Counter[str]:
    totals = Counter[str]()
    for some in figures:
        totals.update(some)
    return totals

"""Giving a manifest the form in which it is stored: with `fold_history`, its older sources go to side files.

It happens in the commit, so whatever makes a version can give it `sources` as a plain sequence. A page is
written again only if one of its records changed, or to fill it up.
"""

from collections.abc import Callable, Sequence
from itertools import islice, takewhile
from typing import Any

from shardmill.catalog.folder import Folder, Page, RowsBySource
from shardmill.documents import Document
from shardmill.format.manifest import Manifest, NewerFormatError, Shard
from shardmill.format.side_files import (
    MOST_UNFOLDED,
    FoldedSources,
    ShardSources,
    SourceIndex,
    SourcePage,
    key_sum,
)
from shardmill.format.source_lists import FoldedRows, SourceList, added_up
from shardmill.format.sources import Source

KEPT_RECENT = 20
"""As many as `show` and the Datasets page list, so that those read no side file."""
PAGE_SIZE = 1000
"""A year of uploads every five minutes then has about a hundred pages, each of 60 kB."""
MOST_IN_A_SHARD = 20
"""A shard with more sources lists them in a side file, since they would be most of its record."""

_Group = SourcePage | Sequence[Source]
"""A page that is stored, or the sources of one that is not yet."""


def as_stored(
    folder: Folder, manifest: Manifest, previous: Manifest | None, owner: Callable[[], str]
) -> Manifest:
    """Fold or unfold a manifest as its spec says. `owner` gives the id of a lease, if a file is needed."""
    if manifest.settings.fold_history and len(manifest.source_list) > MOST_UNFOLDED:
        folding = _Folding(folder, owner)
        base = manifest if manifest.folded_sources or not previous else previous
        stored = manifest.but(
            sources=SourceList(folding.sources(manifest.source_list, base.source_list), folder.side_files),
            shards=tuple(map(folding.shard, manifest.shards)),
            samples=tuple(map(folding.shard, manifest.samples)),
        )
    else:
        stored = manifest.unfolded() if any(manifest.side_files()) else manifest
    if newer := folder.side_files.from_a_later_release:
        raise NewerFormatError(
            f"{folder / newer[0]} has keys which this release does not know and would lose. "
            "Changing this dataset needs a newer shardmill."
        )
    return stored


class _Folding:
    def __init__(self, folder: Folder, owner: Callable[[], str]) -> None:
        self._files, self._owner = folder.side_files, owner

    def sources(self, sources: SourceList, base: SourceList) -> FoldedSources:
        """Fold some sources, keeping those pages of `base` that still hold."""
        groups, recent = list[_Group](base.pages), base.recent
        if sources is not base:
            groups, recent = self._regrouped(sources.read(), base)
        if len(recent) > MOST_UNFOLDED:
            has_room = groups and _size(groups[-1]) < PAGE_SIZE
            groups.append((*(self._records(groups.pop()) if has_room else ()), *recent[:-KEPT_RECENT]))
            recent = recent[-KEPT_RECENT:]
        pages = tuple(page for group in groups for page in self._pages(group))
        if base.folded and pages == base.pages:
            return base.folded.but(recent=tuple(recent))
        same = [
            new for new, _ in takewhile(lambda pair: pair[0] == pair[1], zip(pages, base.pages, strict=False))
        ]
        index = (base.listing() if same else SourceIndex()).extended(
            (source for page in pages[len(same) :] for source in self._files.sources(page)),
            after=sum(page.count for page in same),
        )
        return FoldedSources(pages=pages, index=self._files.add(self._owner(), index), recent=tuple(recent))

    def shard(self, shard: Shard) -> Shard:
        if shard.folded_sources or len(shard.sources) <= MOST_IN_A_SHARD:
            return shard
        file = ShardSources(
            **self._add(RowsBySource(sources=dict(shard.sources))),
            count=len(shard.sources),
            first=next(iter(shard.sources)),
        )
        return shard.but(sources=FoldedRows(file, self._files), folded_sources=file)

    def _regrouped(
        self, sources: Sequence[Source], base: SourceList
    ) -> tuple[list[_Group], Sequence[Source]]:
        """Put each source into the page that had its URI, as far as that keeps their order."""
        uris = iter(base.listing().uris if base.pages else ())
        page_of = {uri: number for number, page in enumerate(base.pages) for uri in islice(uris, page.count)}
        members, number = [list[Source]() for _ in base.pages], 0
        for source in takewhile(lambda source: source.uri in page_of, sources):
            number = max(number, page_of[source.uri])
            members[number].append(source)
        groups: list[_Group] = [
            page if len(own) == page.count and tuple(own) == self._files.sources(page) else own
            for page, own in zip(base.pages, members, strict=True)
            if own
        ]
        return groups, sources[sum(map(len, members)) :]

    def _records(self, group: _Group) -> Sequence[Source]:
        return self._files.sources(group) if isinstance(group, SourcePage) else group

    def _pages(self, group: _Group) -> list[SourcePage]:
        if isinstance(group, SourcePage):
            return [group]
        return [self._page(group[start : start + PAGE_SIZE]) for start in range(0, len(group), PAGE_SIZE)]

    def _page(self, sources: Sequence[Source]) -> SourcePage:
        return SourcePage(
            **self._add(Page(sources=tuple(sources))),
            count=len(sources),
            last_added_in=max(source.added_in for source in sources),
            totals=added_up(source.figures() for source in sources),
            key_sum=key_sum(source.key for source in sources),
        )

    def _add(self, document: Document) -> dict[str, Any]:
        return dict(self._files.add(self._owner(), document))


def _size(group: _Group) -> int:
    return group.count if isinstance(group, SourcePage) else len(group)

"""What a manifest with `fold_history` says of the side files that hold its older sources."""

from collections.abc import Container, Iterable, Iterator
from typing import Protocol, Self

from shardmill.documents import Document, File
from shardmill.format.sources import Source, SourceFile

SUFFIX = ".json.gz"
MOST_UNFOLDED = 100
"""A manifest holds up to this many records of sources itself, which take about 60 kB."""


class SideFile(File):
    """A gzipped document. Nothing could make it again, so it is stored twice, as the newest manifest is."""

    def copies(self) -> tuple[File, File]:
        twin = f"{self.path.removesuffix(SUFFIX)}.copy{SUFFIX}"
        return self, File(path=twin, bytes=self.bytes, crc32c=self.crc32c)


class SourcePage(SideFile):
    """The records of some sources that follow one another."""

    count: int
    last_added_in: int
    totals: dict[str, int]
    """The sums of their `Source.figures`."""
    key_sum: str


class ShardSources(SideFile):
    """The `sources` of a shard that has many."""

    count: int
    first: str
    """The first key, by which readers order the shard."""


class SourceIndex(Document):
    """What tells whether a file has been taken: one item of each list for each source, in their order."""

    uris: tuple[str, ...] = ()
    generations: tuple[str, ...] = ()
    sizes: tuple[int, ...] = ()
    checksums: tuple[int | None, ...] = ()

    def of_sizes(self, sizes: Container[int]) -> Iterator[SourceFile]:
        """List the files that have one of these sizes."""
        for uri, generation, size, crc32c in zip(
            self.uris, self.generations, self.sizes, self.checksums, strict=True
        ):
            if size in sizes:
                yield SourceFile(uri=uri, generation=generation, bytes=size, crc32c=crc32c)

    def extended(self, sources: Iterable[Source], after: int | None = None) -> Self:
        """Add some sources, after all that it has or after so many of them."""
        more = list(sources)
        return self.but(
            uris=self.uris[:after] + tuple(source.uri for source in more),
            generations=self.generations[:after] + tuple(source.generation for source in more),
            sizes=self.sizes[:after] + tuple(source.bytes for source in more),
            checksums=self.checksums[:after] + tuple(source.crc32c for source in more),
        )


class SideFileReader(Protocol):
    """Reads one dataset's side files, each at most once. Raises a `FormatError` if both copies are lost."""

    def sources(self, page: SourcePage) -> tuple[Source, ...]: ...

    def index(self, file: SideFile) -> SourceIndex: ...

    def shard_sources(self, file: ShardSources) -> dict[str, int]: ...


def key_sum(keys: Iterable[str]) -> str:
    """Name a set of sources by the sum of their ids. The sums of a set's parts add up to the set's."""
    return f"{sum(int(key, 16) for key in keys) % 2**64:016x}"


class FoldedSources(Document):
    """Takes the place of a manifest's `sources`."""

    pages: tuple[SourcePage, ...]
    index: SideFile
    """A `SourceIndex` of the pages."""
    recent: tuple[Source, ...]
    """The sources that follow those in the pages."""

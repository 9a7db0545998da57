"""Which rows are read: those of some splits, perhaps of some sources only."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from shardmill.documents import digest
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest, Shard
from shardmill.read.options import Names, Options, listed
from shardmill.spec.splits import SAMPLE


class Piece(NamedTuple):
    """Some consecutive rows of a shard, counting only those of wanted sources."""

    shard: Shard
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


class Share:
    """The rows that `split` and `sources` choose, as whole shards in the manifest's order."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self._manifest = manifest
        self._chosen, self.unmatched = _sources(manifest, options)
        counts = ((shard, self.wanted_rows(shard)) for shard in _shards(manifest, options.split))
        self.pieces = [Piece(shard, 0, rows) for shard, rows in counts if rows]
        self.rows = sum(piece.rows for piece in self.pieces)

    @property
    def digest(self) -> str:
        """A name for these rows. A copy of the dataset has the same."""
        return digest(*(f"{piece.shard.path} {self.wanted(piece.shard)}" for piece in self.pieces))

    @cached_property
    def sources(self) -> set[str]:
        """The keys of the wanted sources. A reader of all needs none, and so reads no folded history."""
        return self._chosen or {source.key for source in self._manifest.read_sources()}

    def wanted(self, shard: Shard) -> list[bool] | None:
        """Say for each of a shard's sources whether its rows are read. None if all are."""
        if self._chosen is None:
            return None
        flags = [source in self.sources for source in shard.sources]
        return None if all(flags) else flags

    def wanted_rows(self, shard: Shard) -> int:
        """Count the rows of a shard that come from wanted sources."""
        if self.wanted(shard) is None:
            return shard.rows
        return sum(rows for source, rows in shard.sources.items() if source in self.sources)


def cut(pieces: Iterable[Piece], start: int, stop: int) -> Iterator[Piece]:
    """Give the rows from `start` up to `stop` of some pieces laid end to end."""
    for piece in pieces:
        first, end = max(start, 0), min(stop, piece.rows)
        if first < end:
            yield Piece(piece.shard, piece.start + first, piece.start + end)
        start, stop = start - piece.rows, stop - piece.rows


def _shards(manifest: Manifest, split: Names) -> list[Shard]:
    """List the shards of one split or of several, in the manifest's order."""
    names = list(manifest.splitting.splits)
    sampled = bool(manifest.samples or manifest.settings.sample)
    known = [*names, SAMPLE, *(f"{SAMPLE}:{name}" for name in names)] if sampled else names
    wanted = listed(split) if isinstance(split, Iterable) else []
    for one in wanted or [str(split)]:
        if one not in known:
            raise UsageError(f"Version {manifest.version} has no split {one!r}. It has: {', '.join(known)}.")
    if set(wanted) <= set(names):
        return [shard for shard in manifest.shards if shard.split in wanted]
    if set(wanted) & set(names):
        raise UsageError("split names both samples and whole splits. A sample's rows are copies of theirs.")
    return [shard for shard in manifest.samples if {SAMPLE, f"{SAMPLE}:{shard.split}"} & set(wanted)]


def _sources(manifest: Manifest, options: Options) -> tuple[set[str] | None, list[str]]:
    """Find the keys of the wanted sources (None for all), and the patterns that match none."""
    if options.sources is None:
        return None, []
    by_uri = {source.uri: source.key for source in manifest.read_sources()}
    found = {
        # A whole URI stands for its source alone, even if it looks like a glob.
        pattern: [by_uri[pattern]]
        if pattern in by_uri
        else [source.key for source in manifest.read_sources() if _matches(source.uri, pattern)]
        for pattern in listed(options.sources)
    }
    keys = {key for matched in found.values() for key in matched}
    if not keys:
        raise UsageError(
            f"No source of version {manifest.version} matches {options.sources!r}. See `shardmill show`."
        )
    return keys, [pattern for pattern, matched in found.items() if not matched]


def _matches(uri: str, pattern: str) -> bool:
    return f"/{uri}".endswith(f"/{pattern}") or fnmatchcase(f"/{uri}", f"*/{pattern}")

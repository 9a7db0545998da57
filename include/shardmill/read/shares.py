"""Which rows are read: those of some splits, perhaps of some sources only."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shardmill.documents import digest
from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest, Shard
from shardmill.messages import few
from shardmill.read.files import Files
from shardmill.read.options import Names, listed, warn
from shardmill.spec.splits import SAMPLE

_PATTERNS_SHOWN = 5


class Piece(NamedTuple):
    """A shard, and how many of its rows are of wanted sources."""

    shard: Shard
    rows: int


class Share:
    """The rows that `split` and `sources` choose, as whole shards in the manifest's order."""

    def __init__(self, manifest: Manifest, split: Names, sources: Names | None = None) -> None:
        self._manifest = manifest
        self._chosen = None if sources is None else _source_keys(manifest, sources)
        pieces = (Piece(shard, self._wanted_rows(shard)) for shard in _shards(manifest, split))
        self.pieces = [piece for piece in pieces if piece.rows]
        self.rows = sum(piece.rows for piece in self.pieces)

    @classmethod
    def of(cls, manifest: Manifest, split: Names | None, sources: Names | None = None) -> Self:
        """Choose rows for a call in which a `split` of None stands for all."""
        return cls(manifest, list(manifest.splitting.splits) if split is None else split, sources)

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

    def wanted_flags(self, files: Files, shard: Shard) -> NDArray[np.bool_] | None:
        """Say for each row of a compacted shard whether it is read. None, with no request, if all are."""
        if not (wanted := self.wanted(shard)) or not shard.origins:
            return None
        return np.array(wanted).take(np.frombuffer(files.read(shard.origins), "<u4"))

    def _wanted_rows(self, shard: Shard) -> int:
        """Count the rows of a shard that come from wanted sources."""
        if self.wanted(shard) is None:
            return shard.rows
        return sum(rows for source, rows in shard.sources.items() if source in self.sources)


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


def _source_keys(manifest: Manifest, sources: Names) -> set[str]:
    """Find the keys of the sources that match some patterns. It warns of a pattern that matches none."""
    by_uri = {source.uri: source.key for source in manifest.read_sources()}
    found = {
        # A whole URI stands for its source alone, even if it looks like a glob.
        pattern: [by_uri[pattern]]
        if pattern in by_uri
        else [source.key for source in manifest.read_sources() if _matches(source.uri, pattern)]
        for pattern in listed(sources)
    }
    keys = {key for matched in found.values() for key in matched}
    if not keys:
        raise UsageError(
            f"No source of version {manifest.version} matches {sources!r}. See `shardmill show`."
        )
    if unmatched := [repr(pattern) for pattern, matched in found.items() if not matched]:
        warn(
            f"No source of version {manifest.version} matches {few(unmatched, _PATTERNS_SHOWN)} in "
            "sources=, so only the other patterns give rows. `shardmill show` lists the sources."
        )
    return keys


def _matches(uri: str, pattern: str) -> bool:
    return f"/{uri}".endswith(f"/{pattern}") or fnmatchcase(f"/{uri}", f"*/{pattern}")

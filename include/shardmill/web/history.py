"""A page of a dataset's versions, each with what it changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import Difference
from shardmill.catalog.tags import tags as read_tags
from shardmill.format.manifest import Manifest
from shardmill.messages import clipped, few, short_names

# As much as keeps a version's changes to a line or two.
_NAMES_SHOWN = 3
_NAME_LENGTH = 80

_VERSIONS_PER_PAGE = 10
_MOST_SHARDS = 100_000
"""Over all manifests read for one page. A huge dataset gets fewer versions on it, and opens as fast."""


@dataclass(frozen=True)
class VersionLine:
    number: int
    manifest: Manifest | None
    """None if it has expired."""
    tags: list[str]
    added_rows: int | None
    changes: list[str]


class History:
    """Reads the manifests that one page needs, each at most once."""

    def __init__(self, folder: Folder, newest: Manifest) -> None:
        self._folder, self._newest = folder, newest
        self._read: dict[int, Manifest | None] = {0: None, newest.version: newest}
        self.affordable = _MOST_SHARDS // (len(newest.shards) + 1) + 1
        """How many manifests one part of a page may read."""
        self.per_page = min(_VERSIONS_PER_PAGE, self.affordable)

    def find(self, number: int) -> Manifest | None:
        """Read a version's manifest. None if it has expired or is damaged."""
        if number not in self._read:
            expired = self._newest.expiry.covers(number)
            self._read[number] = None if expired else versions.find_readable(self._folder, number)
        return self._read[number]

    def find_each(self, numbers: Iterable[int]) -> Iterator[Manifest | None]:
        return self._folder.overlapped(self.find, numbers)

    def already_read(self) -> list[Manifest]:
        return [manifest for manifest in self._read.values() if manifest]

    def top_of_page_with(self, version: int) -> int:
        """Give the first number on the page that lists a version, counting pages from the newest."""
        return version + (self._newest.version - version) % self.per_page

    def lines(self, top: int) -> list[VersionLine]:
        """Describe a page of versions, from this one down. Numbers have no gaps, so nothing is listed."""
        top, tags = min(top, self._newest.version), read_tags(self._folder)
        numbers = range(top, max(top - self.per_page, 0) - 1, -1)
        manifests = self.find_each(numbers)
        lines = []
        for (number, new), (_, old) in pairwise(zip(numbers, manifests, strict=True)):
            named = [tag for tag, version in tags.items() if version == number]
            if new and old:
                lines.append(VersionLine(number, new, named, new.rows - old.rows, list(_changes(old, new))))
            else:
                first = _files("added", new.source_list.listing().uris) if new and number == 1 else []
                lines.append(VersionLine(number, new, named, None, first))
        return lines


def _changes(old: Manifest, new: Manifest) -> Iterator[str]:
    found = Difference.between(old, new)
    if new.made_by in ("rollback", "discard", "retake"):
        yield from (note[:1].lower() + note[1:].removesuffix(".") for note in new.notes[:1])
    arrived = "restored" if new.operation == "rollback" else "added"
    replaced = {source.uri for source in found.added} & {source.uri for source in found.removed}
    yield from _files(arrived, [source.uri for source in found.added if source.uri not in replaced])
    yield from _files("replaced", sorted(replaced))
    yield from _files("removed", [source.uri for source in found.removed if source.uri not in replaced])
    if new.operation in ("convert", "remove"):
        again = [source.uri for source in new.source_list.added_since(new.version) if source.arrived_in]
        yield from _files("changed published rows of", again)
    elif new.operation == "rebuild":
        yield "converted every file again"
    tables = [name for name, table in old.lookups.items() if new.lookups.get(name, table).id != table.id]
    yield from _some("changed the lookup table", tables)
    yield from _some("added column", [now.name for was, now in found.columns if now and not was])
    yield from _some("removed column", [was.name for was, now in found.columns if was and not now])
    yield from _some(
        "changed column", [f"{now.name} ({now.type})" for was, now in found.columns if was and now]
    )
    yield from _some("changed the spec's", found.settings)
    if new.made_by == "compact":
        yield f"{len(old.shards):,} shards became {len(new.shards):,}"


def _some(what: str, names: Sequence[str]) -> list[str]:
    return [f"{what} {few([clipped(name, _NAME_LENGTH) for name in names], _NAMES_SHOWN)}"] if names else []


def _files(what: str, uris: Sequence[str]) -> list[str]:
    names = short_names(uris)
    return _some(what, [names[uri] for uri in uris])

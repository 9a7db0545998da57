"""The published sources that a build must convert again, and the order of them all."""

import json
from collections import defaultdict, deque
from collections.abc import Collection, Container, Mapping, Sequence
from functools import partial

from shardmill.catalog.folder import Folder
from shardmill.catalog.refusals import obstacle
from shardmill.catalog.sources import changed
from shardmill.documents import digest
from shardmill.errors import DataError
from shardmill.format.claims import Claimant
from shardmill.format.cuts import SourceTable
from shardmill.format.events import Affected
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Refusal
from shardmill.format.recipe import Recipe
from shardmill.format.sources import Source, SourceFile
from shardmill.messages import few
from shardmill.remedies import REBUILD, Remedy
from shardmill.spec.spec import Spec

_GONE = "But these are gone or have changed: {}. Convert them as they should be"
_UNLIKE = (
    "But the spec has since changed how those files are read: csv.names, zip_members, rename, select, drop, "
    "or a column's labels, missing, format or decimal. If it suits every file, rebuild the dataset"
)


class Dependents:
    """The sources whose rows change when another comes or goes.

    With `unique`, those are the ones that lost rows to a source which leaves. With `history`, they are
    the ones that an earlier attempt found to be `Affected`. A change is taken only if all its dependents
    are converted again, overwritten or dropped too.
    """

    def __init__(
        self, spec: Spec, published: Manifest | None, new: Sequence[SourceFile], gone: Sequence[Source]
    ) -> None:
        self._new, self._gone = {file.uri: file for file in new}, gone
        namesakes = published.source_list.named(self._new) if published else []
        replaced = [source for source in namesakes if self._new[source.uri].id != source.key]
        self.affected = Affected()
        if published and published.settings.history:
            self.affected = _affected(Folder(str(spec.destination)), published.version)
        self._leaving = {source.uri: source.key for source in (*replaced, *gone)}
        causes = [
            *self._leaving.items(),
            *((file.uri, file.id) for file in new if file.id in self.affected.by),
        ]
        dropped = {source.key for source in gone}
        sources = (
            [one for one in published.read_sources() if one.key not in dropped]
            if published and causes
            else []
        )
        self._by_uri = defaultdict[str, dict[str, Source]](dict)
        """By the URI of each file that comes or goes: its dependents, by id."""
        for uri, key in causes:
            is_overwritten = key == self._leaving.get(uri) and key not in dropped
            changing = set(() if is_overwritten else self.affected.by.get(key, ()))
            self._by_uri[uri] |= {s.key: s for s in sources if s.key in changing or s.lost_to_any([key])}

    def to_survey(self) -> list[Source]:
        """List those that are not overwritten in this build, and are still as they were published."""
        staying = [source for source in self.needed(self._new) if source.uri not in self._new]
        lost = {source.key for source in changed(staying)}
        return [source for source in staying if source.key not in lost]

    def sort_out(
        self, read: Sequence[SourceTable], refused: Sequence[Refusal], recipe: Recipe, spec: Spec
    ) -> tuple[set[str], list[Refusal]]:
        """Refuse each upload whose dependents cannot come along. Also gives the URIs still to convert."""
        tables = {table.file.uri: table for table in read}
        refusals = {refusal.uri: refusal for refusal in refused}
        waiting = deque(self._by_uri)
        while waiting:
            file = self._new.get(uri := waiting.pop())
            own = () if file and uri in refusals else self._by_uri[uri].values()
            if not (
                stuck := [(one, why) for one in own if (why := _why_stuck(one, tables, refusals, recipe))]
            ):
                continue
            reason = _explained(uri, self._leaving.get(uri), stuck, refusals, spec)
            if file is None:
                raise reason
            further = (one for s, _ in stuck if s.uri in refusals for one in refusals[s.uri].obstacles)
            obstacles = (*(obstacle(source) for source, _ in stuck), *further)
            refusals[uri] = Refusal.of(file, spec.recorded(), reason).but(obstacles=obstacles)
            waiting = deque(self._by_uri)  # it may be a dependent of one that was judged before
        taken = self._new.keys() - refusals.keys()
        wanted = taken.union(source.uri for source in self.needed(taken))
        return wanted, [refusal for refusal in refusals.values() if refusal.uri in self._new]

    def needed(self, taken: Container[str]) -> list[Source]:
        """List those that must be in a build which takes the files with these URIs."""
        own = (sources for uri, sources in self._by_uri.items() if uri in taken or uri not in self._new)
        return sorted(
            {key: one for sources in own for key, one in sources.items()}.values(), key=lambda s: s.rank
        )


def add_affected(folder: Folder, version: int, found: Affected) -> None:
    """Store more of a version's sources whose history changes, for the next plan to find."""
    known = _affected(folder, version)
    by = {cause: tuple(sorted({*own, *known.by.get(cause, ())})) for cause, own in found.by.items()}
    folder.put(_affected_path(version), Affected(by=known.by | by, rows=known.rows | found.rows))


def forget_affected(folder: Folder, version: int) -> None:
    """Have the next build find the affected sources, and count their rows, for its own uploads."""
    folder.delete(_affected_path(version))


def _affected(folder: Folder, version: int) -> Affected:
    return folder.find(_affected_path(version), Affected) or Affected()


def _affected_path(version: int) -> str:
    """It is finished work that can be done again, and so gc treats it as a receipt."""
    return f"receipts/{version:016x}-{digest('affected')}.json"


def _why_stuck(
    source: Source, tables: Mapping[str, SourceTable], refused: Mapping[str, Refusal], recipe: Recipe
) -> str | None:
    """Say why a dependent cannot be converted, or would give other values or claim other keys than it did."""
    if refusal := refused.get(source.uri):
        return f"But {source.uri} is refused: {refusal.reason}\nSee to that"
    if source.uri not in tables:
        return _GONE.format(source.uri)
    if tables[source.uri].file.id != source.key or not (recorded := source.claims or source.events):
        return None
    today = partial(reading_of, tables[source.uri], recipe, has_rejects=source.rejected_rows > 0)
    return None if recorded.reading in (today(), today(date_orders=False)) else _UNLIKE


def _explained(
    uri: str,
    leaving: str | None,
    stuck: Sequence[tuple[Source, str]],
    refused: Mapping[str, Refusal],
    spec: Spec,
) -> DataError:
    """Say why the file at a URI cannot come or go. `leaving` is the id of its published source, if any."""
    uris = [source.uri for source, _ in stuck]
    effect = f"The history of rows in {few(uris, 5)} would change, so they must be converted again"
    if leaving and stuck[0][0].lost_to_any([leaving]):
        effect = f"Without them, rows that unique dropped from {few(uris, 5)} must come back"
    return DataError(
        f"{uri} {'keeps its published rows' if leaving else 'is late'}. {effect}. {stuck[0][1]}, or first "
        "remove them from the dataset.",
        *(refused[uris[0]].remedies if uris[0] in refused else ()),
        *([REBUILD] if stuck[0][1] == _UNLIKE else []),
        Remedy("remove", Folder(str(spec.destination)).uri, tuple(uris)),
    )


def claimants(published: Manifest, dropped: Collection[str], *, rebuild: bool) -> tuple[Claimant, ...]:
    """Give the rank of each source that stays, and its keys unless they will all be found again."""
    return tuple(
        Claimant(
            source=source.key,
            uri=source.uri,
            arrived_in=source.rank[0],
            index=source.claims.index if source.claims and not rebuild else None,
        )
        for source in published.read_sources()
        if source.key not in dropped
    )


def reading_of(table: SourceTable, recipe: Recipe, *, has_rejects: bool, date_orders: bool = True) -> str:
    """Digest how a source is read, as far as that is not in its dialect and can change without a rebuild.

    Label tables can only grow, which matters to a source only if it has bad rows. So can the keys that
    other files lend to JSON Lines. `date_orders=False` leaves out whether days or months come first. That
    matches a source which was converted while all dates could be read either way.
    """
    lent = set(() if has_rejects else table.unseen_keys)
    names = [name for place, name in enumerate(table.available) if place not in lent]
    members = [table.packing.members] if table.packing and table.packing.members else []
    rules = {
        field.column.name: (
            field.stored,
            field.column.format if date_orders or field.from_text else None,
            field.rule.missing,
            table.number_style(field),
            len(field.rule.labels or ()) if has_rejects else 0,
        )
        for field in recipe.fields
        if field.column.name in names
    }
    return digest(json.dumps([names, rules, *members], sort_keys=True))[:16]

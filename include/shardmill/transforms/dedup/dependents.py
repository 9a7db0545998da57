"""With `unique`: the published sources that a build must convert again, and the order of them all."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from shardmill.catalog.folder import Folder
from shardmill.catalog.refusals import obstacle
from shardmill.catalog.sources import changed
from shardmill.documents import digest
from shardmill.errors import DataError
from shardmill.format.claims import Claimant
from shardmill.format.cuts import SourceTable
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
    """The sources that lost rows to one which leaves. Those rows may now be the first of their keys.

    So a source can leave only if all that lost rows to it are converted again, overwritten or dropped too.
    """

    def __init__(self, published: Manifest | None, new: Sequence[SourceFile], gone: Sequence[Source]) -> None:
        self._new, self._gone = {file.uri: file for file in new}, gone
        namesakes = published.source_list.named(self._new) if published else []
        self._replaced = [source for source in namesakes if self._new[source.uri].id != source.key]
        leaving, dropped = {s.key for s in (*self._replaced, *gone)}, {s.key for s in gone}
        sources = published.read_sources() if published and leaving else ()
        self._dependents = [
            source for source in sources if source.key not in dropped and source.lost_to_any(leaving)
        ]

    def to_survey(self) -> list[Source]:
        """List those that are not overwritten in this build, and are still as they were published."""
        staying = [source for source in self._dependents if source.uri not in self._new]
        lost = {source.key for source in changed(staying)}
        return [source for source in staying if source.key not in lost]

    def sort_out(
        self, read: Sequence[SourceTable], refused: Sequence[Refusal], recipe: Recipe, spec: Spec
    ) -> tuple[set[str], list[Refusal]]:
        """Refuse each overwrite whose dependents cannot come along. Also gives the URIs still to convert."""
        tables = {table.file.uri: table for table in read}
        refusals = {refusal.uri: refusal for refusal in refused}
        for winner in sorted((*self._replaced, *self._gone), key=lambda source: source.rank, reverse=True):
            file = self._new.get(winner.uri)
            if file and winner.uri in refusals:
                continue
            # Dependents rank after their winners, so each one's own fate is known by now.
            own = (source for source in self._dependents if source.lost_to_any([winner.key]))
            stuck = [(one, why) for one in own if (why := _why_stuck(one, tables, refusals, recipe))]
            if not stuck:
                continue
            reason = _explained(winner, stuck, refusals, spec)
            if file is None:
                raise reason
            further = (one for s, _ in stuck if s.uri in refusals for one in refusals[s.uri].obstacles)
            obstacles = (*(obstacle(source) for source, _ in stuck), *further)
            refusals[file.uri] = Refusal.of(file, spec.recorded(), reason).but(obstacles=obstacles)
        taken = self._new.keys() - refusals.keys()
        wanted = taken.union(source.uri for source in self.needed(taken))
        return wanted, [refusal for refusal in refusals.values() if refusal.uri in self._new]

    def needed(self, taken: Collection[str]) -> list[Source]:
        """List those that must be in a build which takes the files with these URIs."""
        leaving = {source.key for source in self._replaced if source.uri in taken}
        leaving.update(source.key for source in self._gone)
        return [source for source in self._dependents if source.lost_to_any(leaving)]


def _why_stuck(
    source: Source, tables: Mapping[str, SourceTable], refused: Mapping[str, Refusal], recipe: Recipe
) -> str | None:
    """Say why a dependent cannot be converted, or would give other values or claim other keys than it did."""
    if refusal := refused.get(source.uri):
        return f"But {source.uri} is refused: {refusal.reason}\nSee to that"
    if source.uri not in tables:
        return _GONE.format(source.uri)
    if tables[source.uri].file.id != source.key or not source.claims:
        return None
    today = partial(reading_of, tables[source.uri], recipe, has_rejects=source.rejected_rows > 0)
    return None if source.claims.reading in (today(), today(date_orders=False)) else _UNLIKE


def _explained(
    winner: Source, stuck: Sequence[tuple[Source, str]], refused: Mapping[str, Refusal], spec: Spec
) -> DataError:
    uris = [source.uri for source, _ in stuck]
    return DataError(
        f"{winner.uri} keeps its published rows. Without them, rows that unique dropped from {few(uris, 5)} "
        f"must come back. {stuck[0][1]}, or first remove them from the dataset.",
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

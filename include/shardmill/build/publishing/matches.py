"""What a new version says of its lookups: which tables it has, and which rows found nothing in them."""

from collections.abc import Iterator, Sequence

from shardmill.errors import DataError
from shardmill.format.lookups import LookupTable
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.format.sources import Matches, Source
from shardmill.messages import few, quoted, settings
from shardmill.transforms.lookups.keys import shown
from shardmill.transforms.lookups.table import opened


def tables_after(plan: Plan, previous: Manifest | None) -> dict[str, LookupTable]:
    """Choose a new version's tables: the build's, unless others have been published since it was planned."""
    if not (previous and previous.rows) or plan.rebuild or previous.lookups.keys() != plan.lookups.keys():
        return plan.lookups
    overtaken = tuple(table.digest for table in previous.lookups.values()) != plan.basis.tables
    return previous.lookups if overtaken else plan.lookups


def check_matches(plan: Plan, kept: Manifest, new: Sequence[Source]) -> None:
    """Raise if no row, new or published, finds anything in a table, unless a gate is there to judge that."""
    for lookup in plan.recipe.lookups:
        name, own = lookup.name, _total(lookup.name, [one for one in new if one.key not in plan.again])
        gated = any(
            one.max_unmatched is not None and one.lookup in (None, name) for one in plan.settings.gates
        )
        if gated or not own.rows or own.unmatched < own.rows:
            continue
        earlier = (source.lookups.get(name) for source in kept.source_list.newest_first())
        if any(one and one.digest == lookup.digest and one.unmatched < one.rows for one in earlier):
            continue
        table, stated = opened(name, lookup.folder, lookup.file), plan.settings.lookups[name]
        keys = table.rows.take(slice(3)).select(list(range(len(lookup.by))))
        ours, theirs = (" and ".join(map(quoted, names)) for names in (lookup.by, stated.compared))
        raise DataError(
            f"Nothing was published: lookups.{name} {own.described}, by {ours}. The table's {theirs} has "
            f"{few([shown(keys, row) for row in range(len(keys))], 3)} first, as {' and '.join(keys.types)}. "
            f"Check the table, and the lookup's key, by{', as_of' * bool(stated.as_of)} and columns. If this "
            f"is right, add the gate {{{settings({'lookup': name})}, max_unmatched: 1}}."
        )


def on_unmatched(plan: Plan, new: Sequence[Source]) -> Iterator[str]:
    """Write a note for each lookup that leaves new rows without values. `show` has each upload's count."""
    uploads = [source for source in new if source.key not in plan.again]
    for name in plan.lookups:
        if (own := _total(name, uploads)).unmatched:
            where = [one.uri for one in uploads if name in one.lookups and one.lookups[name].unmatched]
            yield f"lookups.{name} {own.described}, in {few(where, 2)}."


def _total(name: str, sources: Sequence[Source]) -> Matches:
    total = Matches()
    for own in filter(None, (source.lookups.get(name) for source in sources)):
        total = total.plus(own.rows, own.unmatched, own.examples)
    return total

"""What a new version says of its lookups: which tables it has, and which rows found nothing in them."""

from collections.abc import Iterator, Sequence

from shardmill.errors import DataError
from shardmill.format.lookups import Lookup, LookupTable
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.format.recipe import Recipe
from shardmill.format.sources import MOST_EXAMPLES, Matches, Source
from shardmill.messages import few, quoted, settings
from shardmill.rows.types import element_of
from shardmill.transforms.lookups.keys import shown
from shardmill.transforms.lookups.table import opened
from shardmill.transforms.lookups.transform import check_times

_NO_CHANCE = 100
"""If so many matches were to be expected and there is none, the keys or the table must be wrong."""


def tables_after(plan: Plan, previous: Manifest | None) -> dict[str, LookupTable]:
    """Choose a new version's tables: the build's, unless others have been published since it was planned."""
    if not (previous and previous.rows) or plan.rebuild or previous.lookups.keys() != plan.lookups.keys():
        return plan.lookups
    overtaken = tuple(table.id for table in previous.lookups.values()) != plan.basis.tables
    return previous.lookups if overtaken else plan.lookups


def check_matches(plan: Plan, published: Manifest, new: Sequence[Source]) -> None:
    """Raise for a table in which nothing matches, unless a gate is there to judge that."""
    uploads = [source for source in new if source.key not in plan.again]
    gated = {gate.lookup for gate in plan.settings.gates if gate.max_unmatched is not None}
    for lookup in (one for one in plan.recipe.lookups_in_use if gated.isdisjoint([None, one.name])):
        own, before = _total(lookup.name, uploads), published.lookups.get(lookup.name)
        if own.unmatched < own.rows:
            continue
        if own.rows and not _may_be_chance(lookup, own.rows, published):
            raise _nothing_matches(plan, lookup, f"{own.described}, by {_names(lookup.by)}")
        if published.rows and before and lookup.id not in (before.id, *plan.basis.tables):
            table, earlier = (opened(lookup.name, lookup.folder, one.file) for one in (lookup, before))
            check_times(lookup, plan.recipe, table)
            if not table.shares_a_key(earlier):  # with no match to prove it, serving would go on blindly
                raise _nothing_matches(plan, lookup, "has a changed table with none of the keys that it had")


def check_decimal_codes(recipe: Recipe) -> None:
    """Raise if floats were looked up among texts that look like them, which would give the wrong entries."""
    floats = {
        f.column.name for f in recipe.fields if f.binding != "declared" and element_of(f.column.type).is_float
    }
    for lookup in (one for one in recipe.lookups_in_use if floats.intersection(one.by)):
        for part, code in opened(lookup.name, lookup.folder, lookup.file).footer.decimal_codes.items():
            if (name := lookup.by[part]) in floats:
                raise DataError(
                    f"Nothing was published: lookups.{lookup.name} goes by {quoted(name)}, which is read as "
                    f"numbers, but the table's keys are texts such as {code}, which no number finds. To "
                    f"compare the texts, set columns.{name}.type: string."
                )


def _may_be_chance(lookup: Lookup, rows: int, published: Manifest) -> bool:
    """Tell whether so many rows could all find nothing, going by the published rows."""
    earlier = _total(lookup.name, published.read_sources())
    matched = earlier.rows - earlier.unmatched
    return matched > 0 and rows * matched / earlier.rows < _NO_CHANCE


def _nothing_matches(plan: Plan, lookup: Lookup, finding: str) -> DataError:
    table, stated = opened(lookup.name, lookup.folder, lookup.file), plan.settings.lookups[lookup.name]
    keys = table.rows.take(slice(MOST_EXAMPLES)).select(list(range(len(lookup.by))))
    return DataError(
        f"Nothing was published: lookups.{lookup.name} {finding}. The table's {_names(stated.compared)} has "
        f"{', '.join(shown(keys, row) for row in range(len(keys)))} first, as {' and '.join(keys.types)}. "
        f"Check the table, and the lookup's key, by{', as_of' * bool(stated.as_of)} and columns. If this "
        f"is right, add the gate {{{settings({'lookup': lookup.name})}, max_unmatched: 1}}."
    )


def _names(columns: Sequence[str]) -> str:
    return " and ".join(map(quoted, columns))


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

"""A lookup's table as Arrow, with the names, expressions and ids that the dataset gives its columns."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardmill.catalog.folder import Folder
from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.lookups import Lookup
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field, Recipe
from shardmill.read.serving import published_recipe
from shardmill.rows.arrow import Heaps, nans_as_nulls, to_arrow
from shardmill.rows.rows import Rows
from shardmill.sources.records import Records
from shardmill.transforms.lookups.keys import converted
from shardmill.transforms.lookups.table import AT_ONCE, Table, detach, opened
from shardmill.transforms.sql.expressions import Expressions
from shardmill.transforms.vocabulary.dataset_vocabularies import DatasetVocabularies
from shardmill.transforms.vocabulary.transform import Ids


def lookup_as_arrow(folder: Folder, manifest: Manifest, name: str) -> pa.Table:
    """Give the key under the names of `by`, and then the columns that the lookup adds."""
    recipe = published_recipe(folder, manifest)[1]
    lookup = next(one for one in recipe.lookups if one.name == name)
    table = opened(name, folder.uri, lookup.file)
    fields, columns = zip(*_fields(recipe, lookup, table), strict=True)
    own = recipe.but(fields=fields, lookups=(), conditions={})
    expressions = Expressions(cast(SourceTable, None), own)
    ids = Ids(own, DatasetVocabularies(folder, manifest), late=())
    batches = []
    for start in range(0, len(table.rows), AT_ONCE):
        records = _records(_as_fields(table, slice(start, start + AT_ONCE), list(columns), fields))
        expressions.apply(records)
        for record in np.flatnonzero(records.faults)[:1].tolist():
            reason = records.failures[int(records.faults[record])](record).reason
            raise DataError(f"Row {start + record + 1:,} of lookups.{name}: {reason}.")
        ids.apply(records, None)
        arrays = {
            one.column.name: nans_as_nulls(to_arrow(records.rows, at))
            for at, one in enumerate(fields)
            if one.stored
        }
        batches.append(pa.RecordBatch.from_pydict(arrays))
    return pa.Table.from_batches(batches)


def _fields(recipe: Recipe, lookup: Lookup, table: Table) -> Iterator[tuple[Field, int]]:
    """Pair fields with the table's columns. A key that becomes something else is also given as it is."""
    known = {field.column.name: field for field in recipe.fields}
    at_hand = known.keys() & {*lookup.by, *lookup.taken}

    def can_be_made(field: Field) -> bool:
        return not field.expr or at_hand.issuperset(field.expr.names.values())

    for place, column in enumerate(table.footer.columns[: len(lookup.by)]):
        field, name = known.get(lookup.by[place]), lookup.by[place]
        if field is None or not can_be_made(field) or not (field.expr or field.id_type):
            yield Field(column=column.but(name=name)), place
            continue
        yield field.but(stored=True), place
        if (own_name := f"{lookup.name}_{column.name}") not in lookup.taken:
            yield Field(column=column.but(name=own_name)), place
    for name, own_name in lookup.taken.items():
        if field := known.get(name):
            plain = field.but(stored=False, expr=None, id_type=None)
            yield field if can_be_made(field) else plain, table.names.index(own_name)


def _as_fields(table: Table, chosen: slice, columns: list[int], fields: tuple[Field, ...]) -> Rows:
    rows, heaps = table.rows.take(chosen).select(columns), Heaps()
    detach(rows, range(len(columns)), table.rows, heaps)
    rows = Rows(rows.types, rows.values, rows.present, heaps.text, heaps.items)
    changing = [at for at, field in enumerate(fields) if field.column.type != rows.types[at]]
    new = converted(rows.select(changing), [fields[at].column.type for at in changing])
    rows.values[:, changing], rows.present[:, changing] = new.values, new.present
    return Rows(tuple(field.column.type for field in fields), rows.values, rows.present, new.text, rows.items)


def _records(rows: Rows) -> Records:
    """Make records of rows that have no source, which expressions and ids do not ask for."""
    nothing: Any = None
    faults, splits = np.zeros((2, len(rows)), np.int64)
    return Records(nothing, 0, rows, nothing, faults, nothing, nothing, [], splits)

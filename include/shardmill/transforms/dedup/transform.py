"""`unique`: noting each row's key, and later dropping the rows that were found to repeat one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bools, IntGrid, Ints
from shardmill.rows.arrow import Heaps
from shardmill.rows.lists import elements
from shardmill.rows.row_hashes import row_hashes
from shardmill.rows.slices import length_of, offsets_of
from shardmill.rows.types import element_of
from shardmill.sources import kinds
from shardmill.sources.records import DROPS, Records
from shardmill.spec.columns import element_type, is_list
from shardmill.transforms.dedup.key_files import UnitKeys


class KeyHashes:
    """Hashes the key whose duplicates are found."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        places = {field.column.name: index for index, field in enumerate(recipe.fields)}
        self._indexes = [places[name] for name in recipe.unique.key] if recipe.unique else []
        self._fields = [recipe.fields[index] for index in self._indexes]
        floats = recipe.unique.floats if recipe.unique else "as_read"
        self._in_any_format = floats == "shortest"
        self._in_parquet = floats != "as_read" and table.format == "parquet"

    def of(self, records: Records) -> tuple[Ints, IntGrid]:
        """Find the good records in which no part of the key is missing, and hash their keys."""
        key = records.rows.select(self._indexes)
        keyed = np.flatnonzero(key.present.all(axis=1) & (records.faults == 0))
        key, heaps = key.take(keyed), Heaps(items=key.items)
        for place, (index, field) in enumerate(zip(self._indexes, self._fields, strict=True)):
            if not element_of(key.types[place]).is_float:
                continue
            cells, singles = key.values[:, place].copy(), self._singles(field, records.kinds[keyed, index])
            rounds = (
                self._in_any_format and element_type(field.rule.type or "") == "float32" and not field.expr
            )
            if is_list(key.types[place]):
                items = _shortest(elements(key.items, cells), singles.repeat(length_of(cells)), rounds)
                key.values[:, place] = heaps.add_lists(items, offsets_of(cells))
            else:
                key.values[:, place] = _shortest(cells, singles, rounds)
        return keyed, row_hashes(replace(key, items=heaps.items))

    def _singles(self, field: Field, found: NDArray[np.int32]) -> Bools:
        """Tell which of a field's cells are stored as float32, or come from one."""
        as_stored = self._in_any_format and element_type(field.computed.type) == "float32"
        from_parquet = self._in_parquet and not field.formulas
        typed_as_single: Bools = found & (kinds.OF_FLOATS | kinds.DOUBLE) == kinds.OF_FLOATS
        return typed_as_single & from_parquet | as_stored


def _shortest(cells: Ints, singles: Bools, rounds: bool) -> Ints:
    """Give each float32 the value of its shortest spelling, which is what a text file has for it.

    Unless it `rounds`, a number with more digits stays as it is, so that no two different keys become one.
    """
    with np.errstate(over="ignore"):
        narrow = cells.view(np.float64).astype(np.float32)
    chosen = np.flatnonzero(singles & ((narrow == cells.view(np.float64)) | rounds))
    array = pa.Array.from_buffers(pa.float32(), len(chosen), [None, pa.py_buffer(narrow[chosen])])
    cells[chosen] = Heaps().add(array.cast(pa.string()).cast(pa.float64()), "float64")
    return cells


class Unique:
    """Records keys and drops duplicates. With no `keys`, as for samples, it does nothing."""

    def __init__(self, table: SourceTable, recipe: Recipe, keys: UnitKeys | None) -> None:
        self._hashes, self._claims = KeyHashes(table, recipe), recipe.counting
        self._keys = keys if recipe.unique else None

    def claim(self, records: Records) -> None:
        if self._keys and self._claims:
            keyed, hashes = self._hashes.of(records)
            self._keys.claim(hashes, records.offsets[keyed])

    def apply(self, records: Records) -> None:
        if self._keys:
            records.leave_out(self._keys.are_duplicates(records.offsets), DROPS["unique"])

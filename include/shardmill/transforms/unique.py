"""`unique`: noting each row's key, and later dropping the rows that were found to repeat one."""

from typing import Protocol

import numpy as np

from shardmill.compiled import Bools, IntGrid, Ints
from shardmill.documents.plans import Recipe
from shardmill.ids.row_hashes import row_hashes
from shardmill.sources.records import DROPS, Records


class Keys(Protocol):
    """What a worker knows of the keys of the unit in hand."""

    def claim(self, hashes: IntGrid, offsets: Ints) -> None:
        """Record the hashed keys of the rows at these offsets."""

    def are_duplicates(self, offsets: Ints) -> Bools: ...


def key_fields(recipe: Recipe) -> list[int]:
    """Give the indexes of the fields of the key whose duplicates are found."""
    places = {field.column.name: index for index, field in enumerate(recipe.fields)}
    return [places[name] for name in recipe.unique.key] if recipe.unique else []


def hashed_keys(records: Records, fields: list[int]) -> tuple[Ints, IntGrid]:
    """Find the good records in which no part of the key is missing, and hash their keys."""
    key = records.rows.select(fields)
    keyed = np.flatnonzero(key.present.all(axis=1) & (records.faults == 0))
    return keyed, row_hashes(key.take(keyed))


class Unique:
    """Records keys and drops duplicates. With no `keys`, as for samples, it does nothing."""

    def __init__(self, recipe: Recipe, keys: Keys | None) -> None:
        self._fields, self._claims, self._keys = key_fields(recipe), recipe.counting, keys

    def apply(self, records: Records) -> None:
        if not (self._fields and self._keys):
            return
        offsets = records.offsets
        if self._claims:
            keyed, hashes = hashed_keys(records, self._fields)
            self._keys.claim(hashes, offsets[keyed])
        records.leave_out(self._keys.are_duplicates(offsets), DROPS["unique"])

"""`downsample`: keeping a share of some rows, chosen by a hash, and giving them a weight."""

import numpy as np

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bools, Ints
from shardmill.rows.rows import Rows
from shardmill.sources.records import DROPS, Records
from shardmill.spec.columns import Column, is_list
from shardmill.transforms.dedup.transform import KeyHashes
from shardmill.transforms.splits.assignment import uniform
from shardmill.transforms.splits.key_hashes import KeyHasher

_SALT = 0x5851F42D4C957F2D
"""Changes a whole row's hash, so that whether the row is kept does not follow from its split."""


class Downsample:
    """Drops rows by the hash of their `unique` key, or else of all their cells and their place in the source.

    The place gives equal rows their own chances, and the cells do that for the rows of different sources.
    """

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._rule = rule = recipe.downsample
        self._weights = [index for index, field in enumerate(recipe.fields) if field.made == "weight"]
        if not rule:
            return
        self._thinned = np.array([name in rule.splits for name in sorted(recipe.splitting.splits)])
        self._key = KeyHashes(table, recipe) if recipe.unique and recipe.unique.drops else None
        self._size = None if table.thins_equal_rows_alike else table.file.bytes
        self._by_name = sorted(range(len(table.available)), key=table.available.__getitem__)
        cell = Field(column=Column(name="", type="string"), stored=False)
        lists = {
            field.column.name: index
            for index, field in enumerate(recipe.fields)
            if is_list(field.column.type) and not field.formulas
        }
        names = [table.available[position] for position in self._by_name]
        self._lists = {place: lists[name] for place, name in enumerate(names) if name in lists}
        """Lists are hashed by their elements, since each format spells them in its own way."""
        cells = [recipe.fields[lists[name]] if name in lists else cell for name in names]
        self._hasher = KeyHasher(cells, [table.number_style(cell)] * len(cells))

    def draw(self, records: Records) -> None:
        """Find the rows that would be dropped, while their cells are at hand."""
        if self._weights and self._rule:
            chosen = np.flatnonzero(self._chosen(records))
            records.unlucky = np.zeros(len(records.rows), np.bool_)
            records.unlucky[chosen] = (
                uniform(self._hashes(records, chosen).view(np.uint64)) >= self._rule.keep
            )

    def apply(self, records: Records) -> None:
        if not self._weights:
            return
        weights = np.ones(len(records.rows))
        if self._rule:  # serving has only the weight
            chosen = self._chosen(records)
            records.faults[chosen & records.unlucky], weights[chosen] = (
                DROPS["downsample"],
                1 / self._rule.keep,
            )
        records.rows.values[:, self._weights[0]] = weights.view(np.int64)
        records.rows.present[:, self._weights[0]] = True

    def _chosen(self, records: Records) -> Bools:
        good = records.faults == 0
        return np.asarray(good & records.to_thin & self._thinned[records.splits * good])

    def _hashes(self, records: Records, chosen: Ints) -> Ints:
        hashes, keyless = np.empty(len(records.rows), np.int64), chosen
        if self._key:
            keyed, of_keys = self._key.of(records)
            hashes[keyed], keyless = of_keys[:, 1], np.setdiff1d(chosen, keyed, assume_unique=True)
        cells = records.cells.take(keyless, axis=0).take(self._by_name, axis=1)
        rows, present = records.rows, np.ones(cells.shape, np.bool_)
        texts = Rows(("string",) * len(self._by_name), cells.copy(), present, rows.text, rows.items)
        for place, index in self._lists.items():
            texts.values[:, place], present[:, place] = (
                rows.values[keyless, index],
                rows.present[keyless, index],
            )
        hashes[keyless] = (
            self._hasher.hashes(texts, cells, np.zeros(cells.shape, np.int32)).view(np.int64) ^ _SALT
        )
        if self._size is not None:
            hashes[keyless] ^= (records.offsets[keyless] * _SALT + self._size) * _SALT
        return hashes[chosen]

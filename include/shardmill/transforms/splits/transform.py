"""The transform that gives each row its split."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bytes, IntGrid, Ints
from shardmill.messages import quoted
from shardmill.rows.arrow import Heaps, to_arrow
from shardmill.rows.rows import Rows, text_at
from shardmill.rows.types import element_of
from shardmill.sources.records import FROM_EXPRESSION, NO_SPLIT, Explanation, Records
from shardmill.spec.columns import is_list
from shardmill.spec.splits import TEXT_HASH
from shardmill.transforms.splits import assignment
from shardmill.transforms.splits.key_hashes import KeyHasher, listed_hashes

_SHOWN_BYTES = 1024


class Split:
    """Assigns rows by their cells in the source."""

    by_results = False

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._splitting = recipe.splitting
        # Only a row that is kept needs a split, and which rows are kept can rest on their types.
        late = self.by_results or "where" in recipe.conditions or bool(recipe.if_missing)
        self._fault = NO_SPLIT + FROM_EXPRESSION * late
        index = {field.column.name: i for i, field in enumerate(recipe.fields)}
        acts = recipe.splitting.computed == self.by_results
        self._key = [index[name] for name in recipe.splitting.key if acts]
        fields = [recipe.fields[i] for i in self._key]
        computed = [place for place, field in enumerate(fields) if field.formulas or field.added]
        self._computed = computed if self.by_results else []
        for place in self._computed:
            fields[place] = _as_key(fields[place])
        if not self._key:
            return
        self._hasher = KeyHasher(fields, [table.number_style(field) for field in fields])
        lists = [rule for _, rule in sorted(recipe.splitting.splits.items()) if isinstance(rule, tuple)]
        self._spellings = [assignment.listed_text_hashes(texts) for texts in lists]
        self._values = [listed_hashes(texts) for texts in lists]

    def apply(self, records: Records) -> None:
        if not self._key:
            return
        key, texts = self._key_of(records)
        records.failures[self._fault] = partial(self._explain, key.text, texts[:, 0].copy())
        records.splits = self._assign(records, key, texts)
        records.leave_out(records.splits < 0, self._fault)

    def _explain(self, text: Bytes, cells: Ints, record: int) -> Explanation:
        value = quoted(text_at(text, int(cells[record]), _SHOWN_BYTES).decode(errors="backslashreplace"))
        column = quoted(self._splitting.key[0])
        return Explanation("in no split", f"column {column}: {value} is in no split", "Add it to splits.")

    def _key_of(self, records: Records) -> tuple[Rows, IntGrid]:
        """Give the key's values and their text. An expression's result is spelled as Arrow writes it."""
        key, positions = records.rows.select(self._key), np.array(records.positions)[self._key]
        texts = records.cells.take(positions, axis=1)
        texts[:, positions < 0] = 0  # the source lacks the column
        heaps = Heaps(key.text)
        for place in self._computed:
            texts[:, place] = 0
            if not is_list(key.types[place]):
                spelled = heaps.add(to_arrow(key, place).cast(pa.large_string()), "string")
                texts[:, place] = spelled * key.present[:, place]
        return replace(key, text=heaps.text), texts

    def _assign(self, records: Records, key: Rows, texts: IntGrid) -> assignment.Assigned:
        splitting = self._splitting

        def by_value() -> assignment.Hashes:
            return self._hasher.hashes(key, texts, records.kinds.take(self._key, axis=1))

        if splitting.by_share and splitting.hash == TEXT_HASH:
            return assignment.by_share(splitting, assignment.text_hashes(key.text, texts * key.present))
        if splitting.by_share:
            return assignment.by_share(splitting, by_value())
        if not self._spellings:
            return assignment.by_period(splitting, key)
        assigned = assignment.by_list(self._spellings, assignment.text_hashes(key.text, texts))
        if (assigned >= 0).all():
            return assigned
        # A key that is not listed as it is spelled may be listed in another spelling, as 1 for 1.0.
        respelled = assignment.by_list(self._values, by_value())
        return np.where((assigned < 0) & key.present[:, 0], respelled, assigned)


class SplitByResults(Split):
    """Assigns rows by a key that holds the result of an expression."""

    by_results = True


def _as_key(field: Field) -> Field:
    """Describe a computed field so that it is hashed like a column of the same values in a source."""
    column = field.computed
    as_text = element_of(column.type).is_number and not is_list(column.type)
    return Field(column=column.but(type="string") if as_text else column)

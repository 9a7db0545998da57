"""Replaces the text of a few special cells before they are parsed.

That serves `labels` with `other: keep`, and bools, which each format spells in its own way.
"""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Field, Recipe
from shardmill.kernels import Bytes, IntGrid
from shardmill.rows.arrow import Heaps, strings
from shardmill.spec.columns import BOOL_WORDS, spellings_of

_PLAIN_NUMBER = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?", re.IGNORECASE)


class Respelling:
    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        places = {name: position for position, name in enumerate(table.available)}
        self._tables: dict[int, tuple[pa.Array, pa.Array]] = {}
        for field in recipe.fields:
            if field.column.name in places and (texts := _new_texts(table, field, recipe)):
                self._tables[places[field.column.name]] = _array(list(texts)), _array(list(texts.values()))

    def apply(self, text: Bytes, cells: IntGrid) -> tuple[Bytes, IntGrid]:
        if not self._tables:
            return text, cells
        import pyarrow.compute as pc

        heaps, cells = Heaps(text), cells.copy()
        for position, (keys, labels) in self._tables.items():
            trimmed = pc.ascii_trim_whitespace(strings(text, cells[:, position]))
            found = pc.index_in(trimmed, keys).fill_null(-1).to_numpy()
            listed = np.flatnonzero(found >= 0)
            if len(listed):
                cells[listed, position] = heaps.add(labels.take(found[listed]), "string")
        return heaps.text, cells


def _new_texts(table: SourceTable, field: Field, recipe: Recipe) -> dict[str, str]:
    """Give each cell's text that is replaced, with what replaces it."""
    labels = field.rule.labels if isinstance(field.rule.labels, Mapping) else {}
    pairs = (
        [zip(words, field.column.bools, strict=True) for words in BOOL_WORDS] if field.column.bools else []
    )
    bools = {word: own for pair in pairs for word, own in pair if word != own and word not in labels}
    if not field.rule.keeps_others:
        return bools
    as_text = field.binding in ("declared", "text") and field.column.type == "string"
    mark = "." if as_text else table.number_style(field)[0]
    texts = {cell: _in_style(str(label), mark) for cell, label in labels.items()}
    if recipe.whole_numbers_alike:
        decimal = table.number_style(field)[0]
        texts = {one: text for cell, text in texts.items() for one in spellings_of(cell, decimal)} | texts
    return texts | {word: texts[own] for word, own in bools.items() if own in texts}


def _in_style(label: str, decimal: str) -> str:
    """Write a number from the spec as its source would."""
    return label.replace(".", decimal) if _PLAIN_NUMBER.fullmatch(label) else label


def _array(texts: list[str]) -> pa.Array:
    return pa.array(texts, pa.large_string())

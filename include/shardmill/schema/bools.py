"""Choosing one spelling of false and true for a column whose ids or labels go by its text.

Parquet and JSON have `true`, where a CSV file may have `True` or `TRUE`. The spelling is chosen once, when
the column is first published, since stored ids rest on it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.format.recipe import Field, Recipe
from shardmill.sources import kinds
from shardmill.sources.records import Records
from shardmill.spec.columns import BOOL_WORDS, ColumnSpec
from shardmill.spec.splits import TEXT_HASH

Spelling = tuple[str, str]
_SPELLINGS = {word: words for words in BOOL_WORDS for word in words}
_CELLS_LOOKED_AT = 100


def makes_ids_of_text(field: Field) -> bool:
    return (
        bool(field.id_type) and field.from_source and field.column.type == "string" and not field.rule.labels
    )


def of_labels(rule: ColumnSpec) -> Spelling | None:
    """Find the spelling that a label table has."""
    labels = rule.labels if isinstance(rule.labels, Mapping) else {}
    listed = [[word for word in alike if word in labels] for alike in zip(*BOOL_WORDS, strict=True)]
    if not any(listed):
        return None
    false, true = (own[0] if own else usual for own, usual in zip(listed, BOOL_WORDS[0], strict=True))
    return false, true


def of_samples(records: Records, fields: Sequence[Field]) -> dict[str, Spelling]:
    """Find the columns of ids in which a source's first values are all bools, each with its spelling."""
    found = {}
    for index, field in enumerate(fields):
        if makes_ids_of_text(field):
            filled = np.flatnonzero(records.kinds[:, index] & kinds.VALUE)[:_CELLS_LOOKED_AT].tolist()
            if filled and all(records.cell(record, index) in _SPELLINGS for record in filled):
                found[field.column.name] = _SPELLINGS[records.cell(filled[0], index)]
    return found


def of_empty_columns(fields: Sequence[Field], seen: Mapping[str, int]) -> dict[str, Spelling]:
    """Give the usual spelling to each column of ids whose samples have no value, since bools may follow."""
    names = (field.column.name for field in fields if makes_ids_of_text(field))
    return {name: BOOL_WORDS[0] for name in names if not seen[name] & kinds.VALUE}


def with_spellings(recipe: Recipe, spellings: Mapping[str, Spelling | None]) -> Recipe:
    """Give some columns their spellings, except where that would move rows that are split by their text."""
    splitting = recipe.splitting
    fixed = splitting.key if splitting.by_share and splitting.hash == TEXT_HASH else ()
    fields = (
        field.but(column=field.column.but(bools=spellings[name]))
        if spellings.get(name := field.column.name) and name not in fixed
        else field
        for field in recipe.fields
    )
    return recipe.but(fields=tuple(fields))

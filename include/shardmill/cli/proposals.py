"""The settings that `inspect` proposes for fast training, from what it sees in a file's samples."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from shardmill.build.planning.survey import Samples
from shardmill.format.roles import TRAIN
from shardmill.rows.types import is_sliced
from shardmill.schema.globs import ColumnNames
from shardmill.schema.leaks import inputs_of, relatives
from shardmill.sources import kinds
from shardmill.spec.columns import NUMBER_TYPES, ColumnSpec
from shardmill.spec.name_ranges import names_in
from shardmill.spec.spec import Spec

_MOST_ROWS = 2000
_LEAST_IN_VECTOR = 3
_LONGEST_ID = 64
"""Characters. Longer cells, or ones of more than `_MOST_WORDS` words, are prose."""
_MOST_WORDS = 4
_MOST_PROSE = 0.25
"""This share of a column of names may look like prose, as long names of companies do."""
_BUCKETS = 1_000_000
_OPEN_ENDED = 0.5
"""If more than this share of a sample's values are distinct, a vocabulary would mostly grow."""
_LABEL = re.compile(r"(?i)(label|target|class|y|click(ed)?|outcome|is_.*)$")
_MOST_CLASSES = 10
"""A column of numbers with more distinct values than this is not taken for the label."""
_MOST_NUMBERED = 100
"""The most classes of a label that are written into a spec."""
_KEY = re.compile(r"(?i:(^|[_ .-])id)$|[a-z](Id|ID)$")
_POINT_ZERO = re.compile(r"-?\d+[.,]0+")
_NUMBER = r"\s*-?\d+(\.\d*)?([eE][-+]?\d+)?\s*"
_LISTS = {
    "list<int64>": re.compile(r"\[(\s*-?\d{1,18}\s*(,|(?=\])))*\]"),
    "list<float32>": re.compile(rf"\[({_NUMBER}(,|(?=\])))*\]"),
    "list<string>": re.compile(r"""\[(\s*("[^"\\]*"|'[^'\\]*')\s*(,|(?=\])))*\]"""),
}
_SEPARATORS = "|;"
_FOR_GAPS = {"default", "impute", "if_missing"}


@dataclass
class Proposal:
    columns: dict[str, dict[str, Any]] = field(default_factory=dict)
    vectors: dict[str, list[str]] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    """The columns that would give the spec's label away, if they stayed features."""
    imputes: bool = False
    """Whether a spec with a label needs `impute`, for gaps in the samples."""
    label_rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the spec's labels need before a model can be fitted to them."""


def propose(samples: Samples, spec: Spec) -> Proposal:
    """Propose lists, ids and vectors for the columns that the spec says nothing about.

    The label and what would give it away are left as they are. If the spec has none, it is guessed.
    """
    proposal, recipe = Proposal(), samples.recipe
    free = {
        index: one.column
        for index, one in enumerate(recipe.fields)
        if one.stored and one.column.bound and one.rule == ColumnSpec() and one.binding == "inferred"
    }
    cells = {index: _cells(samples, index) for index in free}
    names = ColumnNames([one.column.name for one in recipe.fields], spec)
    roles, labels = set(names.pick(spec.role_names)), set(names.pick(spec.labels))
    if not spec.labels:
        derived = (one.column for one in recipe.fields if one.derive)
        labels = _labels({free[index].name: own for index, own in cells.items()})
        labels |= {column.name for column in derived if column.type == "bool" or _LABEL.match(column.name)}
    looked_up = {lookup.name: lookup.taken for lookup in recipe.lookups}
    related = relatives(labels, inputs_of(spec, names.all, labels, looked_up))
    no_features = roles | labels | related
    if spec.labels:
        proposal.keys = [column.name for column in recipe.columns if column.name in related - roles]
        proposal.imputes = _needs_impute(samples, spec, no_features)
        for index, column in free.items():
            if column.name in labels and (of_label := _label_rule(samples, index, spec)):
                proposal.label_rules[column.name] = of_label
    dense, ids, named = [], [], recipe.named
    for index, column in free.items():
        name, own = column.name, cells[index]
        if name in no_features or not own:
            continue
        if rule := _list_rule(own) if column.type == "string" and name not in named else None:
            proposal.columns[name] = rule
        elif _are_ids(name, column.type, own):
            typed = (
                {"type": column.type}
                if column.type == "int64" or any(map(_POINT_ZERO.fullmatch, own))
                else {}
            )
            proposal.columns[name] = typed | _id_rule(own, spec)
            ids.append(name)
        elif column.type == "int64" and name in named:  # in a vector, expressions would see a float
            continue
        elif column.type in NUMBER_TYPES and not samples.kinds[index] & (
            kinds.PAST_2_24 | kinds.BELOW_FLOAT32
        ):
            dense.append(name)
    taken = {*samples.table.available, *spec.derive, *spec.made_columns}
    may_pack = not spec.vectors and spec.output.layout != "csv"
    for vector, members in (("dense", dense), ("ids", ids)) if may_pack else ():
        if len(members) >= _LEAST_IN_VECTOR and vector not in taken:
            proposal.vectors[vector] = _in_ranges(members, taken)
    return proposal


def _needs_impute(samples: Samples, spec: Spec, no_features: set[str]) -> bool:
    """Tell whether numbers have gaps that the spec could fill for all columns at once.

    Lookups and history are taken to leave some, whatever the samples show.
    """
    if "*" in spec.columns or not spec.statistics or TRAIN not in spec.splits:
        return False
    numbers = [
        index
        for index, one in enumerate(samples.recipe.fields)
        if one.stored and not one.made and one.column.name not in no_features
        if not (is_sliced(one.output.type) or one.id_type or one.rule.model_fields_set & _FOR_GAPS)
    ]
    return any(samples.recipe.fields[index].added for index in numbers) or _have_gaps(samples, numbers)


def _have_gaps(samples: Samples, fields: list[int]) -> bool:
    return any(not records.rows.present[records.faults == 0][:, fields].all() for records in samples.records)


def _label_rule(samples: Samples, index: int, spec: Spec) -> dict[str, Any]:
    """Number a label's classes if they are text, and leave out the rows that lack it."""
    rule: dict[str, Any] = {}
    column = samples.recipe.fields[index].column
    cells = [cell.strip() for cell in _cells(samples, index, every=True)] if column.type == "string" else []
    classes = Counter(cells)
    # Samples can lack a class if another came only once, or if they are pieces of a sorted file.
    is_sorted = len(samples.records) > 1 and 2 < len(classes) == sum(1 for _ in groupby(cells))
    if 1 < len(classes) <= _MOST_NUMBERED and min(classes.values()) > 1 and not is_sorted:
        rule["labels"] = {name: code for code, name in enumerate(sorted(classes))}
    elif len(classes) <= _OPEN_ENDED * len(cells) and cells and TRAIN in spec.splits:
        rule["vocabulary"] = {"min_count": 1}
    if _have_gaps(samples, [index]):
        rule["if_missing"] = "drop"
    return rule


def _cells(samples: Samples, index: int, *, every: bool = False) -> list[str]:
    """Give the text of a field's sampled cells that are not missing: some of each sample, or all."""
    most = _MOST_ROWS * 100 // max(len(samples.recipe.fields), 100)
    each = None if every or not samples.records else max(most // len(samples.records), 5)
    return [
        records.cell(record, index)
        for records in samples.records
        for record in ((records.faults == 0) & records.rows.present[:, index]).nonzero()[0][:each].tolist()
    ]


def _labels(cells: dict[str, list[str]]) -> set[str]:
    """Guess the label: by name, or else a first or last column of few numbers, or a last of two values."""
    if named := {name for name in cells if _LABEL.match(name)}:
        return named
    first, last = list(cells)[:1], list(cells)[-1:]
    numbered = {name for name in first + last if _are_few_numbers(cells[name])}
    return numbered | {name for name in last if len(set(cells[name])) == 2}


def _are_few_numbers(cells: list[str]) -> bool:
    return len(set(cells)) <= _MOST_CLASSES and all(re.fullmatch(_NUMBER, cell) for cell in cells)


def _list_rule(cells: list[str]) -> dict[str, Any] | None:
    for type_, pattern in _LISTS.items():
        if all(
            pattern.fullmatch(cell)
            or (len(cell) >= 1000 and cell[:1] == "[" and pattern.fullmatch(cell.rpartition(",")[0] + "]"))
            for cell in cells
        ):
            return {"type": type_}
    for separator in _SEPARATORS:
        lists = [cell.split(separator) for cell in cells]
        elements = Counter(element.strip() for one in lists for element in one)
        recurring = len(elements) <= elements.total() * _OPEN_ENDED
        if 5 * sum(len(one) > 1 for one in lists) >= len(lists) and recurring and "" not in elements:
            return {"separator": separator}
    return None


def _are_ids(name: str, type_: str, cells: list[str]) -> bool:
    if type_ == "int64":
        return bool(_KEY.search(name)) and len(set(cells)) < len(cells)
    prose = sum(len(cell) > _LONGEST_ID or len(cell.split()) > _MOST_WORDS for cell in cells)
    # Values that never repeat identify rows, which a model cannot learn from and a person may want to read.
    return type_ == "string" and prose <= _MOST_PROSE * len(cells) and len(set(cells)) < len(cells)


def _id_rule(cells: list[str], spec: Spec) -> dict[str, Any]:
    if len(set(cells)) > _OPEN_ENDED * len(cells) or "train" not in spec.splits:
        return {"hash": _BUCKETS}
    return {"vocabulary": {"min_count": 1}}


def _in_ranges(names: list[str], taken: set[str]) -> list[str]:
    """Write each run of numbered names, such as I1, I2 and I3, as a range."""
    written, start = [], 0
    while start < len(names):
        stem, end = names[start].rstrip("0123456789"), start + 1
        first = names[start][len(stem) :]
        while first and end < len(names) and names[end] == f"{stem}{int(first) + end - start:0{len(first)}d}":
            end += 1
        short = f"{stem}{{{first}..{names[end - 1][len(stem) :]}}}"
        fits = end - start >= _LEAST_IN_VECTOR and names_in(short) == names[start:end] and short not in taken
        written += [short] if fits else names[start:end]
        start = end
    return written

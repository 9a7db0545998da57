"""Rows that a server gets, read and transformed as a dataset's sources were."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardmill.catalog.folder import Folder
from shardmill.catalog.specs import parse_spec
from shardmill.documents.manifest import Manifest
from shardmill.documents.plans import Field, Recipe, SourceTable
from shardmill.documents.sources import Dialect, SourceFile
from shardmill.documents.splits import Splitting
from shardmill.errors import DataError
from shardmill.ids.dataset_vocabularies import DatasetVocabularies
from shardmill.messages import a_type, quoted
from shardmill.schema.formulas import typed
from shardmill.schema.recipes import Schema
from shardmill.schema.refusals import point_zero
from shardmill.sources import kinds
from shardmill.sources.csv.in_memory import TextReader, first_line, unique_names
from shardmill.sources.records import Records
from shardmill.table.rows import Rows
from shardmill.training.record_text import RecordWriter
from shardmill.transforms.pipeline import Transforms

_MOST_PARSERS = 64
"""How many parsers are kept ready. Each is for one header and one choice of columns."""
_NO_FILE = SourceFile(uri="", generation="", bytes=0)


class Server:
    """Parses rows for one version. Several threads can use it at once."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._manifest, self._vocabularies = manifest, DatasetVocabularies(folder, manifest.vocabularies)
        schema = Schema(parse_spec(manifest.spec, "The published spec", folder=folder), manifest)
        recipe = schema.recipe((), manifest.source_columns)
        self._spec, self._recipe = schema.spec, typed(recipe, [0] * len(recipe.fields))
        self._dialect = manifest.newest_dialect or Dialect(missing=schema.spec.csv.missing)
        self._known = {*manifest.source_columns, *(column.name for column in manifest.columns)}
        self._parsers: dict[Any, _Parser] = {}

    def parse_text(self, text: str | bytes, columns: Sequence[int], header: bool | None) -> Rows:
        """Read text as rows of these columns. Text without a header line is read like the newest source."""
        data = (text.encode() if isinstance(text, str) else text).removeprefix("\ufeff".encode())
        dialect = self._dialect.but(encoding="utf-8") if isinstance(text, str) else self._dialect
        cells, start = first_line(data, dialect)
        names = tuple(self._spec.rename.get(name, name) for name in unique_names(cells))
        if not (self._is_header(cells, names) if header is None else header):
            names, start = self._manifest.source_columns, 0
        parser = self._parser(dialect, names, columns)
        absent = [name for name in parser.needed if name not in names]
        if absent and not self._spec.allow.absent_columns:
            raise DataError(f"The text has no column {', '.join(map(quoted, absent))}.")
        return parser.parse(
            data, start, lambda records, at: f"Line {records.origin.place(at)[1] + 1 + bool(start)}"
        )

    def parse_records(self, records: Any, columns: Sequence[int]) -> Rows:
        """Read dicts or a data frame as rows of these columns, by writing each value as a source would."""
        style = self._dialect.model_dump(include={"decimal", "thousands", "missing"})
        parser = self._parser(Dialect(**style), None, columns)
        text = parser.writer.text(records, self._spec, self._known)
        return parser.parse(text, 0, lambda _records, at: f"Record {at}")

    def _is_header(self, cells: Sequence[str], names: Sequence[str]) -> bool:
        named = [name in self._known for name, cell in zip(names, cells, strict=True) if cell]
        if any(named) and not all(named) and len(names) == len(self._manifest.source_columns):
            raise DataError(
                "The first line could be column names (pass header=True) or a row (header=False)."
            )
        return any(named)

    def _parser(self, dialect: Dialect, names: tuple[str, ...] | None, columns: Sequence[int]) -> "_Parser":
        """Get the parser for cells with these names, or with None for just those that the columns need."""
        key = (dialect, names, tuple(columns))
        if (parser := self._parsers.get(key)) is None:
            if len(self._parsers) >= _MOST_PARSERS:
                self._parsers.clear()
            parser = _Parser(_narrowed(self._recipe, columns), dialect, names, self._vocabularies)
            self._parsers[key] = parser
        return parser


def _narrowed(recipe: Recipe, columns: Sequence[int]) -> Recipe:
    """Keep only what some columns need, so that a request can do without the others, such as the label.

    No row is dropped, so that each gets its prediction.
    """
    by_name = {field.column.name: field for field in recipe.fields}
    fields = [recipe.fields[column] for column in columns]
    taken = {field.column.name for field in fields}
    for field in fields:  # it grows as expressions name more
        for name in (name for formula in field.formulas for name in formula.names.values()):
            if name not in taken:
                taken.add(name)
                fields.append(by_name[name].but(stored=False, expr=None, id_type=None))
    return recipe.but(
        fields=tuple(fields),
        splitting=Splitting(),
        if_missing={},
        conditions={},
        unique=None,
        downsample=None,
    )


class _Parser:
    def __init__(
        self,
        recipe: Recipe,
        dialect: Dialect,
        names: tuple[str, ...] | None,
        vocabularies: DatasetVocabularies,
    ) -> None:
        read = [field for field in recipe.fields if field.from_source]
        self.needed = tuple(field.column.name for field in read)
        # A record of no cells would be a blank line, so records always have one more.
        table = SourceTable(
            file=_NO_FILE, dialect=dialect, names=(*self.needed, "") if names is None else names
        )
        self.writer = RecordWriter(table, read)
        self._recipe, self._transforms = recipe, Transforms(table, recipe, vocabularies)
        self._reader = TextReader(table, recipe, self._transforms)
        self._misfits = np.array([_misfit_kinds(field) for field in recipe.fields])
        self._style = ""
        if (dialect.delimiter, dialect.decimal) != (",", "."):
            delimiter = f"delimiter is {quoted(dialect.delimiter)} and its " if names is not None else ""
            verb = "" if delimiter else "is "
            self._style = f" The dataset's {delimiter}decimal mark {verb}{quoted(dialect.decimal)}."

    def parse(self, data: bytes, start: int, where: Callable[[Records, int], str]) -> Rows:
        records = self._reader.read(data, start)
        misfits = records.kinds & self._misfits * (records.cell_faults == 0)[:, None]
        for record, index in np.argwhere(misfits)[:1].tolist():
            column = self._recipe.fields[index].column
            problem = f"is not {a_type(column.type)}.{self._style}"
            if misfits[record, index] & kinds.POINT_ZERO:
                problem = point_zero(column.name)
            value = quoted(records.cell(record, index))
            raise DataError(f"{where(records, record)}: column {quoted(column.name)}: {value} {problem}")
        for record in np.flatnonzero(records.faults)[:1].tolist():
            reason = self._transforms.explain(records, record).reason
            raise DataError(f"{where(records, record)}: {reason}.{self._style}")
        return records.stored_rows(self._recipe)


def _misfit_kinds(field: Field) -> int:
    """Give the kinds of cell that would have had an upload refused, where they make no bad row."""
    return kinds.impossible(field.column) if field.binding == "published" else kinds.POINT_ZERO

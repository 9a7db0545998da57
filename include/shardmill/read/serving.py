"""Rows that a server gets, read and transformed as a version's sources were.

Sources may have been written in several ways. A request is read in each of them, and the readings that
succeed must agree, so that no result depends on which upload came last.
"""

import json
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, UsageError
from shardmill.format.cuts import SourceTable
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import Dialect, SourceFile
from shardmill.messages import quoted
from shardmill.read.arrays import Arrays
from shardmill.read.figures import VersionFigures
from shardmill.read.options import FROM_SPEC, Options, listed
from shardmill.read.readings import RecordParser, TextParser, agreed
from shardmill.read.record_columns import ColumnFinder
from shardmill.read.record_text import HeldValues, Manner
from shardmill.read.selection import Selection
from shardmill.rows.rows import Rows
from shardmill.schema.formulas import typed
from shardmill.schema.recipes import Schema
from shardmill.schema.specs import parse_spec
from shardmill.sources.csv.reader import first_line, unique_names
from shardmill.spec.parsing import CsvSpec
from shardmill.spec.spec import Spec
from shardmill.spec.splits import Splitting
from shardmill.transforms.history.earlier import Earlier, Needs
from shardmill.transforms.history.transform import serving_after

_MOST_PARSERS = 64
"""How many parsers are kept ready. Each is for one way of writing, one header and one choice of columns."""
_NO_FILE = SourceFile(uri="", generation="", bytes=0)
_OF_FILES = {"header", "header_rows", "units_row", "row_names", "skip_rows", "skip_footer"}
"""The settings that say where a file's rows are, and not how they are written."""

Way = tuple[str, Dialect]
"""A way of writing rows: a format and a dialect."""
Places = tuple[int, ...]
"""Columns, by their positions in the manifest."""


class Call(NamedTuple):
    """The arguments that `Dataset.parse_csv` and `Dataset.parse_records` have in common."""

    options: Options
    earlier: Any
    decode: bool
    allow_absent: bool
    csv: Mapping[str, Any] | None


def published_recipe(folder: Folder, manifest: Manifest) -> tuple[Spec, Recipe]:
    """Give the spec and the recipe by which a version would convert one more row."""
    spec = parse_spec(manifest.spec, "The published spec", folder=folder)
    schema = Schema(spec.but(destination=folder.uri), manifest)  # the dataset may have been moved
    recipe = schema.recipe((), manifest.source_columns)
    return schema.spec, typed(recipe, [0] * len(recipe.fields))


class Server:
    """Makes batches of requests for one version. Several threads can use it at once."""

    def __init__(self, folder: Folder, manifest: Manifest, figures: VersionFigures) -> None:
        self._figures, self._known_arrays = figures, dict[str, Arrays]()
        self._manifest, self._held = manifest, HeldValues(folder, manifest)
        self._spec, self._recipe = published_recipe(folder, manifest)
        self._known = {*manifest.source_columns, *(column.name for column in manifest.columns)}
        self._known.update(*(one.names for one in manifest.csv_columns))
        self._finder = ColumnFinder((), self._spec, self._known)
        keep = lru_cache(_MOST_PARSERS)
        self._ways, self._text_parser = keep(self._find_ways), keep(self._make_text_parser)
        self._record_parsers = keep(self._make_record_parsers)
        self._history_needs = keep(self._find_history_needs)

    def batch_of_text(self, text: str | bytes, header: bool | None, call: Call) -> dict[str, Any]:
        """Read CSV text as one batch of features."""
        return self._batch(call, lambda columns: self._parse_text(text, header, columns, call))

    def batch_of_records(self, records: Any, call: Call) -> dict[str, Any]:
        """Read dicts or a data frame as one batch of features."""
        return self._batch(call, lambda columns: self._parse_records(records, columns, call))

    def _batch(self, call: Call, parse: Callable[[Places], Rows]) -> dict[str, Any]:
        arrays = self._arrays(call.options, call.decode)
        columns = tuple(arrays.selection.columns)
        with serving_after(self._past(columns, call)):
            rows = parse(columns)
        return dict(arrays.batch(arrays.decoded(rows)))

    def _arrays(self, options: Options, decode: bool) -> Arrays:
        """Choose a call's features, unless an earlier call had the same arguments."""
        names = [
            one if one is None or one is FROM_SPEC else listed(one)
            for one in (options.columns, options.label)
        ]
        key = repr((names, dict(options.defaults or {}), options.impute, options.masks, decode))
        if not (arrays := self._known_arrays.get(key)):
            selection = Selection(self._manifest, options, self._figures, features_only=True)
            arrays = Arrays(selection, decode=decode)
            if len(self._known_arrays) < _MOST_PARSERS:
                self._known_arrays[key] = arrays
        return arrays

    def _parse_text(self, text: str | bytes, header: bool | None, columns: Places, call: Call) -> Rows:
        """Read CSV text as rows of these columns."""
        if not isinstance(text, str | bytes | bytearray):
            raise UsageError(f"text is a str or bytes, not {text!r:.60}.")
        data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
        data = data.removeprefix("\ufeff".encode())
        ways, stated = self._ways(_as_key(call.csv))
        dialects = [dialect for _, dialect in ways]
        if isinstance(text, str):
            dialects = [dialect.but(encoding="utf-8") for dialect in dialects]
        firsts = {dialect: first_line(data, dialect) for dialect in dialects}
        readings, errors = [], []
        # If all fail, the error is that of the delimiter which fits best.
        for dialect, (cells, end) in sorted(firsts.items(), key=lambda item: -len(item[1][0])):
            orders = [self._renamed(stated.names)] if stated.names else self._orders(dialect.delimiter)
            named = self._renamed(unique_names(cells))
            try:
                has_header = self._is_header(cells, named, orders) if header is None else header
            except DataError as error:
                errors.append(error)
                continue
            # As in a source, csv.names take the place of a header's own.
            replaces = (stated.names or self._spec.csv.names) and self._known.isdisjoint(named)
            for names in [named] if has_header and not replaces else orders:
                parser = self._text_parser(dialect, names, columns)
                try:
                    absent = [name for name in parser.needed if name not in names]
                    self._finder.check_table("text", names, absent, call.allow_absent)
                    readings.append(parser.read(data, end if has_header else 0))
                except DataError as error:
                    errors.append(error)
        if not readings:
            raise errors[0]
        return agreed(readings)

    def _parse_records(self, records: Any, columns: Places, call: Call, *, as_events: bool = False) -> Rows:
        """Read dicts or a data frame as rows of these columns, by writing each value as a source would.

        `as_events` gives instead what their history needs, of the rows that a build would keep.
        """
        finder, parsers = self._record_parsers(_as_key(call.csv), columns, as_events)
        found = finder.columns(records, allow_absent=call.allow_absent)
        if len(parsers) > 1 and not parsers[0].has_numbers_as_text(found):
            parsers = parsers[:1]
        readings = [one.read(found) for one in parsers]
        skips_bad = as_events and self._spec.bad_rows.absolute != 0
        return agreed(readings, first_decides=_is_plain(parsers[0]), skips_bad=skips_bad)

    def _past(self, columns: Places, call: Call) -> Earlier | None:
        """Read the rows that came before a request. None if these columns need no history."""
        if not (self._recipe.order_by and (needs := self._history_needs(columns)).streams):
            return None
        if (earlier := call.earlier) is None:
            raise UsageError(
                f"The column {quoted(needs.streams[0].name)} is made from earlier rows. Pass those as "
                "earlier=, or earlier=[] if there are none."
            )
        if isinstance(earlier, Sized) and not len(earlier):  # a frame that is made of no rows has no columns
            earlier = []
        try:
            rows = self._parse_records(earlier, columns, call, as_events=True)
        except (DataError, UsageError) as error:
            error.args = (f"In earlier: {error}",)
            raise
        return Earlier(needs, rows, self._held.vocabularies)

    def _find_history_needs(self, columns: Places) -> Needs:
        return Needs.of(self._recipe, _narrowed(self._recipe, columns).late)

    @cached_property
    def _ways_of_sources(self) -> set[Way]:
        ways = {(one.format, one.dialect) for one in self._manifest.read_sources() if one.has_good_rows}
        return {(format_, dialect if format_ == "csv" else Dialect()) for format_, dialect in ways}

    def _find_ways(self, csv: str) -> tuple[list[Way], CsvSpec]:
        """List the ways in which rows may be written, given the call's settings. Also gives those."""
        stated = parse_spec({"csv": json.loads(csv)}, "The call").csv
        if unusable := sorted(stated.model_fields_set & _OF_FILES):
            raise UsageError(f"csv.{unusable[0]} is a setting for files. Pass only the rows, and header=.")
        ways = self._ways_of_sources or {("csv", _with(Dialect(), self._spec.csv))}
        if all(format_ != "csv" for format_, _ in ways):  # the spec alone says what text looks like
            ways = {(format_, _with(dialect, self._spec.csv)) for format_, dialect in ways}
        if stated.model_fields_set & {"decimal", "thousands", "trim"}:
            ways = {("csv", dialect) for _, dialect in ways}
        usual = Dialect(missing=self._spec.csv.missing).model_dump(include={"missing", *_OF_FILES})
        ways = {(format_, _with(dialect.but(**usual), stated)) for format_, dialect in ways}
        return sorted(ways, key=lambda way: (way[0], way[1].decimal, way[1].dump())), stated

    def _orders(self, delimiter: str) -> list[tuple[str, ...]]:
        """List the orders in which a line with this delimiter may have its cells."""
        known = self._manifest.csv_columns
        orders = [one.names for one in known if one.delimiter == delimiter] or [one.names for one in known]
        return orders or [self._manifest.source_columns]

    def _renamed(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._spec.rename.get(name, name) for name in names)

    def _is_header(self, cells: Sequence[str], names: Sequence[str], orders: Sequence[Sequence[str]]) -> bool:
        named = [name in self._known for name, cell in zip(names, cells, strict=True) if cell]
        if any(named) and not all(named) and len(names) in map(len, orders):
            raise DataError(
                "The first line could be column names (pass header=True) or a row (header=False)."
            )
        return any(named)

    def _make_text_parser(self, dialect: Dialect, names: tuple[str, ...], columns: Places) -> TextParser:
        table = SourceTable(file=_NO_FILE, dialect=dialect, names=names)
        return TextParser(table, _narrowed(self._recipe, columns), self._held.vocabularies)

    def _make_record_parsers(
        self, csv: str, columns: Places, as_events: bool
    ) -> tuple[ColumnFinder, list[RecordParser]]:
        """Make a parser for each way in which the columns' numbers may be written."""
        ways, stated = self._ways(csv)
        recipe = least = _narrowed(self._recipe, columns)
        if as_events:
            needed = self._history_needs(columns).columns
            least = _for_events(self._recipe, needed, finds_bad=False)
            recipe = _for_events(self._recipe, needed, finds_bad=self._spec.bad_rows.absolute != 0)
        fields = [field for field in recipe.fields if field.from_source]
        names = tuple(field.column.name for field in fields)
        manner = Manner(
            formats=frozenset(format_ for format_, _ in self._ways_of_sources or ways),
            delimiters=frozenset(dialect.delimiter for format_, dialect in ways if format_ == "csv"),
            trims=frozenset(format_ == "csv" and dialect.trim for format_, dialect in ways),
            always_trims=stated.trim and "trim" in stated.model_fields_set,
            partitions=frozenset(self._renamed(self._spec.path_columns)),
            held=self._held,
        )
        tables: dict[object, SourceTable] = {}
        for format_, dialect in ways:
            table = SourceTable(file=_NO_FILE, format=format_, dialect=dialect, names=names)
            tables.setdefault(tuple(map(table.number_style, fields)), table)
        parsers = [RecordParser(table, recipe, manner) for table in tables.values()]
        optional = set(names).difference(field.column.name for field in least.fields)
        return ColumnFinder(names, self._spec, self._known, optional), sorted(
            parsers, key=_is_plain, reverse=True
        )


def _is_plain(parser: RecordParser) -> bool:
    """Tell whether a parser reads numbers as programs write them. No later upload changes what those mean."""
    return parser.settings == {"decimal": ".", "thousands": ""}


def _as_key(csv: Mapping[str, Any] | None) -> str:
    return json.dumps(csv, default=str) if csv else "{}"


def _with(dialect: Dialect, settings: CsvSpec) -> Dialect:
    """Give a dialect the settings that are stated."""
    stated = settings.model_dump(exclude_unset=True, exclude_none=True, exclude={"names"})
    return dialect.but(**stated)


def _narrowed(recipe: Recipe, columns: Sequence[int]) -> Recipe:
    """Keep only what some columns need, so that a request can do without the others, such as the label.

    No row is dropped, so that each gets its prediction.
    """
    if recipe.order_by:  # a row's history needs its key and its place in time, but none of its values
        recipe = recipe.but(fields=tuple(_without_values(field, recipe) for field in recipe.fields))
    return _with_only(recipe.but(if_missing={}, conditions={}), [recipe.fields[column] for column in columns])


def _without_values(field: Field, recipe: Recipe) -> Field:
    if not (field.added and field.history):
        return field
    return field.but(added=field.added.but(inputs=(*field.history.by, *recipe.order_by)))


def _for_events(recipe: Recipe, columns: Sequence[str], *, finds_bad: bool) -> Recipe:
    """Keep some columns as `history` sees them, and the settings that drop rows before it.

    `finds_bad` also keeps the other columns that can make a bad row.
    """
    early, by_name = recipe.before_history(), {field.column.name: field for field in recipe.fields}
    conditions = {setting: one for setting, one in early.conditions.items() if setting == "where"}
    fields = [by_name[name].but(stored=True, id_type=None) for name in columns]
    fields += [
        field.but(stored=False, id_type=None)
        for field in early.fields
        if finds_bad and field.column.name not in {*columns, *recipe.late}
        if field.binding == "declared" or field.from_text or field.formulas
    ]
    return _with_only(early.but(conditions=conditions), fields)


def _with_only(recipe: Recipe, stored: Sequence[Field]) -> Recipe:
    """Keep some fields, and those that they and the recipe's filters need."""
    by_name, seen_late = {field.column.name: field for field in recipe.fields}, recipe.seen_late
    fields = {field.column.name: field for field in stored}
    needed = [
        *fields,
        *recipe.if_missing,
        *(name for one in recipe.conditions.values() for name in one.names.values()),
    ]
    for name in needed:  # it grows as expressions name more
        expr = by_name[name].expr if name in seen_late else None
        field = fields.setdefault(name, by_name[name].but(stored=False, expr=expr, id_type=None))
        needed += [one for one in dict.fromkeys(field.named) if one not in fields and one not in needed]
    return recipe.but(fields=tuple(fields.values()), splitting=Splitting(), unique=None, downsample=None)

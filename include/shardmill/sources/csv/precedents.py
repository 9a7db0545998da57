"""Finds what other files say about a CSV file: the published ones, and the other parts of its export."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from shardmill.candidates import AmbiguityError
from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Dialect, SourceFile
from shardmill.sources.base import Hints, ProbeContext
from shardmill.sources.csv.detect.preamble import Precedent

_NUMBERING = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d+")
_SHARED = ("delimiter", "quote", "escape", "escape_sequences", "header", "header_rows", "units_row")


def _published_dialect(context: ProbeContext) -> Dialect | None:
    """Give the newest published dialect, unless it rests on a setting that the spec no longer has."""
    if not (published := context.published):
        return None
    stated = published.settings.csv.model_dump(exclude_unset=True, exclude_none=True)
    return None if any(getattr(context.spec.csv, key) is None for key in stated) else published.newest_dialect


def precedent_for(context: ProbeContext) -> Precedent:
    """Gather what the published files, and the other files of its build, say about a file."""
    published, hints, dialect = context.published, context.hints, _published_dialect(context)
    names = [*(column.name for column in published.columns), *published.source_columns] if published else []
    numbers, one_column = hints.numbers, False
    if published and dialect:
        has_floats = any(column.type.startswith("float") for column in published.columns)
        numbers = dialect if has_floats or _shows_number_style(dialect) else None
        one_column = len(published.source_columns) == 1
    if hints.part:
        # Only the published dialect says more about a header than one part can.
        header = dialect.header if dialect else hints.part.dialect.header
        dialect = hints.part.dialect.but(header=header)
        names += hints.part.names if header and not published else ()
    return Precedent(
        dialect,
        (*names, *context.spec.rename) if names else (),
        numbers,
        one_column,
        hints.first_lines_differ,
    )


def _shows_number_style(dialect: Dialect) -> bool:
    """Tell whether a file's numbers needed another style than the default, which is then known."""
    return (dialect.decimal, dialect.thousands) != (".", "")


def hints(
    tables: Sequence[SourceTable], refused: Mapping[SourceFile, DataError], published: Manifest | None
) -> dict[SourceFile, Hints]:
    """Say which files to probe again, and with what. Later builds take the published style of numbers."""
    found: dict[SourceFile, Hints] = {}
    first_build = not (published and published.newest_dialect)
    styled = (table.dialect for table in tables if first_build and _shows_number_style(table.dialect))
    if numbers := next(styled, None):
        others = [table.file for table in tables if table.dialect.decimal != numbers.decimal]
        found = dict.fromkeys([*others, *refused], Hints(numbers))
    exports = defaultdict[str, list[SourceTable]](list)
    for table in tables:
        if table.names:
            exports[_export(table.file)].append(table)
    undecided = defaultdict[str, dict[SourceFile, DataError]](dict)
    for file, error in refused.items():
        undecided[_export(file)][file] = error
    for export, parts in exports.items():
        model, errors = _agreed(parts), undecided[export]
        ambiguous = [error.first_line for error in errors.values() if isinstance(error, AmbiguityError)]
        first_lines = [*(part.names for part in parts), *filter(None, ambiguous)]
        if first_build and model.dialect.header and _all_differ(first_lines):
            found |= dict.fromkeys((part.file for part in parts), Hints(numbers, first_lines_differ=True))
            continue
        unlike = [part.file for part in _alike(parts, model) if _choices(part) != _choices(model)]
        found |= dict.fromkeys([*unlike, *errors], Hints(numbers, model))
    return found


def _choices(table: SourceTable) -> list[object]:
    return [getattr(table.dialect, key) for key in _SHARED]


def _export(file: SourceFile) -> str:
    """Name a file's export: its URI without the numbers in its name and the values of its partitions."""
    folder, _, name = file.uri.rpartition("/")
    return f"{re.sub('=[^/]*', '=', folder)}/{_NUMBERING.sub('', name)}"


def _alike(parts: Sequence[SourceTable], model: SourceTable) -> list[SourceTable]:
    shape = (model.dialect.delimiter, len(model.names))
    return [part for part in parts if (part.dialect.delimiter, len(part.names)) == shape]


def _agreed(parts: Sequence[SourceTable]) -> SourceTable:
    """Combine the parts' choices. One that is not the default rests on evidence, and so it wins."""
    parts = _alike(parts, max(parts, key=lambda part: part.file.bytes))
    named = [part for part in parts if part.dialect.header]
    repeated = len({part.names for part in named}) < len(named)
    model = max(parts, key=lambda part: (part.dialect.header == repeated, part.dialect.header_rows))
    quoting = max(
        (part.dialect for part in parts),
        key=lambda one: (one.escape_sequences, bool(one.escape), not one.quote),
    )
    shared = {key: getattr(quoting, key) for key in ("quote", "escape", "escape_sequences")}
    return model.but(dialect=model.dialect.but(**shared))


def _all_differ(lines: Sequence[tuple[str, ...]]) -> bool:
    """Tell whether several first lines have one width, no two are alike, and no cell is in all of them."""
    if len(lines) < 2 or len(set(map(len, lines))) > 1:
        return False
    cells = list(map(frozenset, lines))
    return len(set(cells)) == len(cells) and not frozenset.intersection(*cells)

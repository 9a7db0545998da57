"""What a conversion made, in a few lines. The command prints them, and Airflow logs and notes them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from shardmill.api.notes import notes_on_version
from shardmill.api.results import version_info
from shardmill.api.wording import lookup_table, reading, type_counts, version_totals
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import Difference
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.messages import by_reason, count, few, quoted, short_names
from shardmill.stats.vocabularies import VocabularyFigures
from shardmill.stats.wording import percent

# About as many names as fit on a line. `shardmill show` and `shardmill stats` have the rest.
_COLUMNS_SHOWN = 4
_FILES_SHOWN = 3
_GAPS_SHOWN = 6
_NAME_LENGTH = 24


def summary_lines(folder: Folder, manifest: Manifest) -> Iterator[str]:
    """Sum up a new version: what changed, its columns, how it was read, and its notes."""
    yield f"Published version {manifest.version} of {folder.uri}: {version_totals(version_info(manifest))}."
    if manifest.decided_by:
        yield f"  Approved by {manifest.decided_by}"
    yield from change_lines(folder, manifest)
    names = few([quoted(column.name, _NAME_LENGTH) for column in manifest.columns], _COLUMNS_SHOWN)
    yield f"  Columns  {type_counts(manifest.columns)}{': ' if names else ''}{names}"
    yield from _missing(manifest)
    yield from _vocabularies(manifest)
    yield from (f"  Lookup   {name}: {lookup_table(table)}" for name, table in manifest.lookups.items())
    if len(manifest.splitting.splits) > 1:
        yield f"  Splits   {', '.join(f'{name} {rows:,}' for name, rows in manifest.split_rows().items())}"
    for one in dict.fromkeys(
        (source.format, source.dialect) for source in _added(manifest) if source.records
    ):
        yield f"  Read as  {reading(*one)}"
    yield from notes_on_version(manifest)


def change_lines(folder: Folder, manifest: Manifest) -> Iterator[str]:
    """Name the files whose rows this version added, replaced or removed, if there are any."""
    converted, before = _added(manifest), versions.find_readable(folder, manifest.version - 1)
    if manifest.operation == "rebuild":
        yield from _rows_from("Rebuilt", converted, before.rows if before else None)
    elif before:
        difference = Difference.between(before, manifest)
        old = {source.uri: source for source in difference.removed}
        new = {source.uri: source for source in difference.added}
        excluded = {(one.uri, one.generation) for one in before.excluded}
        came = [source for uri, source in new.items() if uri not in old]
        yield from _rows_from("Added", [one for one in came if (one.uri, one.generation) not in excluded])
        yield from _rows_from("Restored", [one for one in came if (one.uri, one.generation) in excluded])
        replacing = [source for uri, source in new.items() if uri in old]
        yield from _rows_from("Changed", replacing, sum(old[source.uri].rows for source in replacing))
        yield from _rows_from("Removed", [source for uri, source in old.items() if uri not in new])
    else:
        yield from _rows_from("Added", converted)
    if dropped := sum((Counter(source.dropped) for source in converted), Counter[str]()):
        records = count(sum(source.records for source in converted), "record")
        yield f"  Dropped  {by_reason(dict(dropped.most_common()))}, of {records}"


def _rows_from(label: str, sources: Sequence[Source], rows_before: int | None = None) -> Iterator[str]:
    if sources:
        short = short_names(source.uri for source in sources)
        names = few([short[source.uri] for source in sources], _FILES_SHOWN)
        rows = count(sum(source.rows for source in sources), "row")
        instead = "" if rows_before is None else f", in place of {rows_before:,}"
        yield f"  {label:<8} {rows} from {names}{instead}"


def _missing(manifest: Manifest) -> Iterator[str]:
    """Name the columns with the most missing values. Without statistics, nothing is known of them."""
    counts = sum(map(Counter, manifest.figures.gaps.values() if manifest.figures else ()), Counter[str]())
    if gaps := [f"{rows:,} in {quoted(name, _NAME_LENGTH)}" for name, rows in counts.most_common() if rows]:
        yield f"  Missing  {few(gaps, _GAPS_SHOWN)}"


def _vocabularies(manifest: Manifest) -> Iterator[str]:
    """Give the largest vocabularies' sizes, and the share of the new rows' values that got no id."""
    figures = VocabularyFigures.of(manifest, None, _added(manifest))
    own = [column.name for column in manifest.columns if column.vocabulary]
    lines = [
        f"{figures[name].values:,} in {quoted(name, _NAME_LENGTH)} "
        f"({percent(figures[name].unknown_share)} unknown)"
        for name in sorted(own, key=lambda name: -figures[name].values)
    ]
    if lines:
        yield f"  Values   {few(lines, _FILES_SHOWN)}"


def _added(manifest: Manifest) -> list[Source]:
    """List the sources that are new in a version, or in a rebuild all. Notes name those converted again."""
    converted = manifest.source_list.added_since(manifest.version)
    return [source for source in converted if manifest.operation == "rebuild" or not source.arrived_in]

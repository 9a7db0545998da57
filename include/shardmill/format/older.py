"""What datasets of older formats leave unsaid, and what they fix for good.

Formats 1 (release 0.1.0) and 2 (release 0.2.0) differ from today's only in lacking keys, so one model reads
them all. Where a rule has changed since, the dataset records which one it follows, and an absent key stands
for the old rule. Other code goes by the key, and never by a format's number.

    Absent                        Means
    Manifest.resolved             the spec, with that time's defaults: `older_specs`
    Manifest.key_floats           it depends on the sources' formats: `key_floats`
    Manifest.whole_numbers_alike  1 and 1.0 are different markers and labels: `whole_numbers_alike`
    Manifest.csv_columns          only the newest source's are known: `csv_columns`
    Manifest.figures              readers take them from the statistics
    Manifest.approvals            only the version that an approval published tells of it: `approved_past`
    Splitting.hash (or the old)   a key is hashed as it is spelled: `check_takes_uploads`
    Source.thinned_by_place       `downsample` kept or dropped equal rows together
    Source.revision               the first rules of the source's format read it
    Source.settings               repair needs the version that added it, or must get the same bytes
    Source.crc32c                 it is a local Parquet file, whose checksum was not taken
    Shard.index                   readers go through the shard once to make one
"""

from collections.abc import Iterable, Sequence

from shardmill.errors import SpecError
from shardmill.format.claims import KeyFloats
from shardmill.format.manifest import Manifest
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import CsvColumns, SourceFile
from shardmill.messages import few, quoted
from shardmill.remedies import RESPLIT
from shardmill.spec.splits import TEXT_HASH


def key_floats(published: Manifest | None) -> KeyFloats:
    """Choose how `unique` hashes float32s, so that every key which is stored still matches its own value."""
    if not published:
        return "shortest"
    if published.key_floats:
        return published.key_floats
    formats = {source.format for source in published.read_sources() if source.claims}
    return "as_read" if "parquet" in formats else "shortest_in_parquet" if formats else "shortest"


def whole_numbers_alike(earlier: Manifest | None, *, keeps_rows_or_splits: bool) -> bool:
    """Decide whether 1 and 1.0 match alike. The old rule stays where a value or a split could change."""
    return earlier.whole_numbers_alike if earlier and keeps_rows_or_splits else True


def csv_columns(manifest: Manifest) -> tuple[CsvColumns, ...]:
    """List the headers of a version's CSV sources, as far as they are known."""
    newest = manifest.newest_source
    if newest and newest.format == "csv" and not manifest.csv_columns:
        return (CsvColumns(delimiter=newest.dialect.delimiter, names=manifest.source_columns),)
    return manifest.csv_columns if newest else ()


def arrival_order(history: Iterable[Manifest]) -> list[str]:
    """List the URIs of the newest version's sources as they arrived, given the versions newest first.

    A manifest's own order does not tell, since format 1 moved an overwritten file to the end. A source that
    left and came back counts from its return. A rebuild or a rollback has settled the order so far.
    """
    order: dict[str, None] = {}
    staying: set[str] | None = None
    for manifest in history:
        uris = [source.uri for source in manifest.read_sources()]
        staying = set(uris) if staying is None else staying.intersection(uris)
        order = dict.fromkeys(uri for uri in uris if uri in staying) | order
        if manifest.operation in ("rebuild", "rollback"):
            break
    return list(order)


def approved_past(manifest: Manifest) -> tuple[str, ...]:
    """Name the gates that a version's new sources were approved past, if it is older than `approvals`."""
    is_unlisted = manifest.approved and manifest.format_version < 3
    return tuple(result.name for result in manifest.gates if result.blocks and is_unlisted)


def check_takes_uploads(published: Manifest | None, recipe: Recipe, files: Sequence[SourceFile]) -> None:
    """Refuse new files if splits go by how a key is spelled, and that key can be spelled in two ways."""
    splitting = recipe.splitting
    if not (published and splitting.by_share and splitting.hash == TEXT_HASH):
        return
    key = [field for field in recipe.fields if field.column.name in splitting.key]
    not_text = [quoted(field.column.name) for field in key if not _is_kept_as_text(field)]
    known = {source.key for source in published.source_list.named([file.uri for file in files])}
    if not_text and any(file.id not in known for file in files):
        raise SpecError(
            "This dataset divides rows by how a key is spelled, so 7 and 7.0 could land in different splits, "
            f"and its key has more than text: {few(not_text, 5)}. It takes no further upload until you "
            "resplit it, which divides all rows anew by the value of the key.",
            RESPLIT,
        )


def _is_kept_as_text(field: Field) -> bool:
    """Tell whether two cells that are spelled differently are sure to stay different values."""
    is_text = field.column.type == "string" and field.column.bound
    return is_text and field.stored and not (field.rule.labels or field.formulas)

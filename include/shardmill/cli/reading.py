"""`cat`, `rejects` and `show`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

import shardmill
from shardmill.api.wording import lookup_table, version_totals
from shardmill.cli.arguments import (
    Columns,
    Dataset,
    Json,
    Sources,
    Splits,
    Version,
    column_names,
    opened,
    plain_warnings,
    split_names,
)
from shardmill.cli.display import json_lines, say, table, type_of
from shardmill.remedies import with_remedies

if TYPE_CHECKING:
    from shardmill.catalog.folder import Folder
    from shardmill.format.manifest import Manifest
    from shardmill.format.sources import Source

commands = typer.Typer()
_SOURCES_SHOWN = 20
"""`show` lists this many of the newest sources, which keeps a long history on one screen."""


@commands.command()
def cat(
    dataset: Dataset,
    split: Splits = None,
    version: Version = None,
    limit: Annotated[int | None, typer.Option(min=0, help="The most rows to print.", metavar="N")] = None,
    columns: Columns = None,
    source: Sources = None,
) -> None:
    """Print the rows as JSON Lines.

    A missing value is null, a timestamp is in ISO 8601, and infinity is the string "Infinity".
    """
    from shardmill.cli.json_rows import print_rows

    data = shardmill.load(dataset, version)
    with plain_warnings():
        table = data.arrow_stream(split_names(split), column_names(columns, data), source or None, limit)
    for rows in table:
        print_rows(rows)


@commands.command()
def rejects(dataset: Dataset, version: Version = None) -> None:
    """Print the bad rows that were set aside, as JSON Lines: source, offset, line, reason and text."""
    from shardmill.catalog.rejects import read_rejects

    json_lines(reject._asdict() for reject in read_rejects(*opened(dataset, version)))


@commands.command()
def show(dataset: Dataset, version: Version = None, as_json: Json = False) -> None:
    """Describe a version: its rows, columns and sources.

    It also lists refused files and blocked builds. With --json, it prints the manifest.
    """
    from shardmill.api.results import version_info

    folder, manifest = opened(dataset, version)
    if as_json:
        json_lines([json.loads(manifest.unfolded().dump())])
        return
    made_by = manifest.airflow_run
    run = f", Airflow run {made_by.dag_id}/{made_by.run_id}" if made_by else ""
    say(f"Version {manifest.version} of {folder.uri}: {version_totals(version_info(manifest))}")
    say(
        f"Made     {manifest.created_at:%Y-%m-%d %H:%M:%S} UTC by {manifest.made_by}, "
        f"shardmill {manifest.shardmill_version}{run}"
    )
    say(f"Layout   {manifest.layout}, compression {manifest.compression}")
    say(f"Splits   {', '.join(f'{name} {rows:,}' for name, rows in manifest.split_rows().items())}\n")
    vector_of = {member: f"in {name}" for name, members in manifest.vectors.items() for member in members}
    table(
        ("column", "type", ""),
        ((c.name, type_of(c), vector_of.get(c.name, "")) for c in manifest.columns),
    )
    say("")
    sources = manifest.source_list.newest(_SOURCES_SHOWN)[::-1]
    reasons = list(manifest.dropped)
    table(
        ("source", "bytes", "rows", "rejects", *(f"by {reason}" for reason in reasons), "since version"),
        (
            (s.uri, s.bytes, s.rows, s.rejected_rows, *(s.dropped.get(one, 0) for one in reasons), s.added_in)
            for s in sources
        ),
    )
    if len(sources) < len(manifest.source_list):
        say(f"… and {len(manifest.source_list) - len(sources):,} older sources, which --json lists.")
    if manifest.lookups:
        _print_lookups(manifest, sources)
    for note in manifest.notes:
        say(f"Note: {note}")
    if version is None:
        _print_unpublished(folder)


def _print_lookups(manifest: "Manifest", sources: Sequence["Source"]) -> None:
    """Print the tables that new rows get, and those that some sources' rows got."""
    say("")
    for name, own in manifest.lookups.items():
        say(f"Lookup   {name}: {lookup_table(own)}")
    table(
        ("source", "lookup", "table", "unmatched", "such as"),
        (
            (source.uri, name, joined.short_id, joined.unmatched, ", ".join(joined.examples))
            for source in sources
            for name, joined in source.lookups.items()
        ),
    )


def _print_unpublished(folder: "Folder") -> None:
    """Print the files that were refused, and the builds that wait for an approval."""
    from shardmill.catalog.refusals import refusals
    from shardmill.catalog.waiting import to_decide

    for refusal in refusals(folder):
        say(with_remedies(f"Refused: {refusal.reason}", refusal.remedies, "cli"))
    for waiting in to_decide(folder):
        say(with_remedies(f"Blocked: {waiting.block.message}", waiting.block.remedies, "cli"))

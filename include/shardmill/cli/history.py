"""`versions`, `diff`, `tag`, `rollback` and `remove`."""

from typing import Annotated

import typer

import shardmill
from shardmill.api.wording import lookup_table, version_totals
from shardmill.cli.arguments import Dataset, Json, opened
from shardmill.cli.display import json_lines, say, table, type_of
from shardmill.messages import count

commands = typer.Typer()


def _version(metavar: str, help_: str = "A version's number or tag.") -> object:
    return typer.Argument(help=help_, metavar=metavar)


@commands.command("versions")
def list_versions(dataset: Dataset, as_json: Json = False) -> None:
    """List the versions, newest first."""
    headings = ("version", "created_at", "operation", "rows", "sources", "shards", "tags")
    rows = [
        (
            one.version,
            f"{one.created_at:%Y-%m-%dT%H:%M:%SZ}",
            one.operation,
            one.rows,
            one.sources,
            one.shards,
            one.tags,
        )
        for one in shardmill.versions(dataset)
    ]
    if as_json:
        json_lines(dict(zip(headings, row, strict=True)) for row in rows)
    else:
        table(headings, ((*row[:-1], ", ".join(row[-1])) for row in rows))


@commands.command()
def diff(
    dataset: Dataset,
    old: Annotated[str, _version("OLD")],
    new: Annotated[str | None, _version("[NEW]", "By default, the newest.")] = None,
) -> None:
    """Show what changed between two versions."""
    from shardmill.catalog.history import Difference

    before, after = (opened(dataset, version)[1] for version in (old, new))
    changes = Difference.between(before, after)
    say(
        f"Version {before.version} to {after.version}: "
        f"{before.rows:,} rows to {after.rows:,} ({after.rows - before.rows:+,})"
    )
    for sign, sources in (("-", changes.removed), ("+", changes.added)):
        for source in sources:
            tables = "".join(f", {name} table {one.short_id}" for name, one in source.lookups.items())
            say(f"{sign} source {source.uri} ({count(source.rows, 'row')}{tables})")
    for name in before.lookups | after.lookups:
        states = before.lookups.get(name), after.lookups.get(name)
        for sign, state in zip("-+", states, strict=True):
            if state and len({one and one.id for one in states}) > 1:
                say(f"{sign} lookup {name}: {lookup_table(state)}")
    for pair in changes.columns:
        for sign, column in zip("-+", pair, strict=True):
            if column:
                default = "" if column.default is None else f", default {column.default}"
                say(f"{sign} column {column.name}: {type_of(column)}{default}")
    for key in changes.settings:
        say(f"~ {key}: {before.spec.get(key, 'the default')} to {after.spec.get(key, 'the default')}")


@commands.command()
def tag(
    dataset: Dataset,
    name: Annotated[str, typer.Argument(help="The tag, such as prod.", metavar="NAME")],
    version: Annotated[str | None, _version("[VERSION]", "By default, the newest.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the tag.")] = False,
) -> None:
    """Name a version. The name works wherever a number does, and gc keeps the version."""
    if delete:
        shardmill.untag(dataset, name)
        say(f"Removed the tag {name}.")
    else:
        say(f"{name} is now version {shardmill.tag(dataset, name, version).version}.")


@commands.command()
def rollback(dataset: Dataset, version: Annotated[str, _version("VERSION")]) -> None:
    """Publish an earlier version's rows as a new version. Later uploads stay out."""
    published = shardmill.rollback(dataset, version)
    totals = version_totals(published)
    say(f"Published version {published.version}, with the rows of version {version}: {totals}.")


@commands.command()
def remove(
    dataset: Dataset,
    sources: Annotated[
        list[str], typer.Argument(help="Paths, URIs or globs of the files.", metavar="SOURCE...")
    ],
) -> None:
    """Publish a version without the rows of some sources. The files themselves are left alone.

    Unlike in `convert`, a glob's `*` also matches `/`, and so the files of folders below.
    """
    published = shardmill.remove(dataset, sources)
    say(f"Published version {published.version}: {version_totals(published)}.")
    for note in published.notes:
        say(f"Note: {note}")

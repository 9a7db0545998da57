"""`stats`, `approve`, `report` and `export-metadata`: seeing the data, and stopping bad data."""

import time
from pathlib import Path
from typing import Annotated

import typer

from shardmill.api.wording import version_totals
from shardmill.cli.arguments import (
    Dataset,
    Json,
    Sources,
    Splits,
    Version,
    opened,
    plain_warnings,
    source_uris,
    split_names,
)
from shardmill.cli.display import say
from shardmill.errors import UsageError

commands = typer.Typer()


@commands.command()
def stats(
    dataset: Dataset,
    split: Splits = None,
    version: Version = None,
    as_json: Json = False,
    source: Sources = None,
    skip_newest: Annotated[
        int, typer.Option(min=0, help="Leave out this many of the sources that arrived last.", metavar="N")
    ] = 0,
) -> None:
    """Print each column's statistics. --json gives more figures, and how exact they are."""
    from shardmill.cli.stats_report import print_json, print_table
    from shardmill.read.chosen_statistics import ChosenStatistics

    folder, manifest = opened(dataset, version)
    with plain_warnings():
        sources = source_uris(manifest, source or None, skip_newest)
    statistics = ChosenStatistics(folder.uri, manifest).of(split_names(split), sources)
    (print_json if as_json else print_table)(statistics, manifest.version, split, sources)


@commands.command()
def approve(
    dataset: Dataset,
    build: Annotated[
        str | None,
        typer.Option(
            help="The id from the gate's message. By default, all that the last run blocked.", metavar="ID"
        ),
    ] = None,
) -> None:
    """Publish a build that a gate blocked, without converting it again."""
    asked_at = time.time()  # before the imports, during which a scheduled run could block another build
    from shardmill.api.conversion import publish_blocked
    from shardmill.api.results import version_info
    from shardmill.api.summary import change_lines
    from shardmill.catalog.folder import Folder

    folder = Folder(dataset)
    for outcome in publish_blocked(folder, build, asked_at):
        if manifest := outcome.manifest:
            for result in manifest.gates:
                if result.blocks:
                    say(f"Approved: {result.message}")
            totals = version_totals(version_info(manifest))
            say(f"Published version {manifest.version} of {folder.uri}: {totals}.")
            for line in change_lines(folder, manifest):
                say(line)
        else:
            say("Nothing to publish: the newest version already has this build's uploads.")
        outcome.check()


@commands.command()
def report(
    dataset: Dataset,
    to: Annotated[
        str, typer.Option(metavar="FILE", help="A file or a folder, local, gs:// or s3://.")
    ] = "report.html",
    version: Version = None,
) -> None:
    """Write the Datasets page of one dataset as a single HTML file. It includes a few rows."""
    from shardmill.catalog.folder import Folder
    from shardmill.web.render import render_report

    is_folder = to.endswith("/") or Path(to).expanduser().is_dir()
    _write(f"{to.rstrip('/')}/report.html" if is_folder else to, render_report(Folder(dataset), version))


@commands.command()
def export_metadata(
    dataset: Dataset,
    to: Annotated[
        str, typer.Option(metavar="FOLDER", help="Where to write them, local, gs:// or s3://.")
    ] = ".",
    version: Version = None,
) -> None:
    """Write schema.pbtxt and statistics.pbtxt, for TensorFlow Data Validation and TFX.

    This needs the `metadata` extra.
    """
    from shardmill.catalog.summaries import read_summaries

    try:
        from shardmill.stats import export
    except ModuleNotFoundError as error:
        raise UsageError(f"{error}. Install shardmill with its metadata extra.") from None

    folder, manifest = opened(dataset, version)
    whole = read_summaries(folder, manifest) if manifest.statistics else None
    _write(f"{to}/schema.pbtxt", str(export.schema(manifest, whole)))
    if whole is None:
        print("This version has no statistics, so there is no statistics.pbtxt.")
        return
    splits = {name: whole.split(name) for name in manifest.splitting.splits}
    _write(f"{to}/statistics.pbtxt", str(export.feature_statistics(manifest, splits)))


def _write(location: str, text: str) -> None:
    from shardmill.storage import absolute, store_for

    uri = absolute(location)
    store_for(uri).put(uri, text.encode())
    say(f"Wrote {uri}")

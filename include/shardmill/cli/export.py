"""`export` and `files`: handing a version to programs that do not have shardmill."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

import shardmill
from shardmill.cli.arguments import (
    Columns,
    Dataset,
    Sources,
    Splits,
    Version,
    column_names,
    plain_warnings,
    split_names,
)
from shardmill.cli.display import say
from shardmill.messages import count

commands = typer.Typer()
_PROGRESS_LINES = 20
"""A log gets at most this many lines of progress."""


@commands.command()
def export(
    dataset: Dataset,
    to: Annotated[str, typer.Option(metavar="FOLDER", help="A new or empty folder, local, gs:// or s3://.")],
    format_: Annotated[
        str, typer.Option("--format", metavar="NAME", help="parquet, tfrecord or csv.")
    ] = "parquet",
    version: Version = None,
    split: Splits = None,
    columns: Columns = None,
    source: Sources = None,
    spreadsheet_safe: Annotated[
        bool,
        typer.Option(
            "--spreadsheet-safe",
            help="For csv: put ' before cells that a spreadsheet would run as formulas, or would change.",
        ),
    ] = False,
) -> None:
    """Write a version as Parquet, TFRecord or CSV, in one folder per split."""
    data = shardmill.load(dataset, version)
    with plain_warnings(), _progress() as progress:
        result = shardmill.export(
            data.uri,
            to,
            format_,
            version=data.version,
            split=split_names(split),
            columns=column_names(columns, data),
            sources=source or None,
            spreadsheet_safe=spreadsheet_safe,
            progress=progress,
        )
    say(f"Exported version {result.version} to {result.uri}, and checked its rows against the manifest.")
    for name, rows in result.splits.items():
        say(f"  {name}/  {count(rows, 'row')} in {count(len(result.files[name]), 'file')}")


@commands.command()
def files(
    dataset: Dataset,
    split: Annotated[str, typer.Option(help="A split, or `sample`.", metavar="NAME")] = "train",
    version: Version = None,
) -> None:
    """Print the URIs of one split's shards, one on each line."""
    for uri in shardmill.load(dataset, version).shard_uris(split.split(",")):
        say(uri)


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """Show progress on standard error: as a bar on a terminal, and otherwise as a few lines."""
    from rich import progress
    from rich.console import Console

    console, printed = Console(stderr=True), 0

    def print_line(done: int, total: int) -> None:
        nonlocal printed
        if (due := done * _PROGRESS_LINES // max(total, 1)) > printed:
            printed = due
            print(f"Wrote {done:,} of {count(total, 'row')}.", file=sys.stderr)

    if not console.is_terminal:
        yield print_line
        return
    columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
    with progress.Progress("Exporting", *columns, console=console, transient=True) as bar:
        task = bar.add_task("export", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

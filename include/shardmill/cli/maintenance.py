"""`verify`, `repair`, `compact` and `gc`."""

from typing import Annotated

import typer

import shardmill
from shardmill.api.wording import size, version_totals
from shardmill.cli.arguments import Dataset, Deep, Version
from shardmill.cli.display import say
from shardmill.messages import count

commands = typer.Typer()
_EXPIRED_SHOWN = 20
"""More numbers than this would not fit on a line, so only their count is printed."""


@commands.command()
def verify(
    dataset: Dataset,
    deep: Deep = False,
    version: Version = None,
) -> None:
    """Check a version's files and the dataset's metadata, and name what is damaged."""
    checked = shardmill.verify(dataset, version, deep=deep)
    say(f"Version {checked.version} is whole: {version_totals(checked)}.")


@commands.command()
def repair(
    dataset: Dataset,
    deep: Deep = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be repaired, and change nothing.")
    ] = False,
) -> None:
    """Restore lost or damaged files of the newest version, and delete those of dead builds."""
    from shardmill.api.maintenance import repair_and_report
    from shardmill.cli.progress import run_with_bar

    if not repair_and_report(dataset, say, run_with_bar, deep=deep, dry_run=dry_run):
        say("There is nothing to repair.")


@commands.command()
def compact(dataset: Dataset) -> None:
    """Merge small shards into full-sized ones, as a new version with the same rows."""
    if published := shardmill.compact(dataset):
        say(f"Published version {published.version}: {version_totals(published)}.")
    else:
        say("There is nothing to merge.")


@commands.command()
def gc(
    dataset: Dataset,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many of the newest versions.", metavar="N")],
    grace: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="Also keep what was written, or was the newest version, this recently. By default, a day.",
            metavar="SECONDS",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and change nothing.")
    ] = False,
) -> None:
    """Expire old versions, and delete the files that nothing needs. Tagged versions are kept."""
    done = shardmill.gc(dataset, keep=keep, grace=grace, dry_run=dry_run)
    for path in done.files if dry_run else ():
        say(path)
    expire, delete = ("Would expire", "delete") if dry_run else ("Expired", "deleted")
    numbers = f" ({', '.join(map(str, done.expired))})" if 0 < len(done.expired) <= _EXPIRED_SHOWN else ""
    files = f"{count(len(done.files), 'file')} ({size(sum(done.files.values()))})"
    say(f"{expire} {count(len(done.expired), 'version')}{numbers} and {delete} {files}.")
    if done.warning:
        say(f"Warning: {done.warning}")

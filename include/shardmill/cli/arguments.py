"""The arguments and options that several commands take, such as those that choose splits and columns."""

import csv
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.errors import UsageError

if TYPE_CHECKING:
    import shardmill
    from shardmill.catalog.folder import Folder
    from shardmill.format.manifest import Manifest


Splits = Annotated[
    str | None, typer.Option(help="A split, or several separated by commas. By default, all.", metavar="NAME")
]
Columns = Annotated[
    str | None,
    typer.Option(
        help="Names or globs of columns and vectors, separated by commas and quoted as in CSV.", metavar="A,B"
    ),
]
Sources = Annotated[
    list[str] | None,
    typer.Option(help="Only the files that match, such as '2026-03-*.csv'. Can be repeated.", metavar="GLOB"),
]


def _size(text: str) -> int:
    from shardmill.api.arguments import size_in_bytes

    try:
        return size_in_bytes(text)
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None


def not_empty(option: typer.CallbackParam, value: str | None) -> str | None:
    """Refuse an empty value, which must not pass for an option that was left out."""
    if value == "":
        raise UsageError(
            f"{option.opts[0]} is empty. Is a shell variable unset? Give a value, or leave it out."
        )
    return value


Dataset = Annotated[
    str, typer.Argument(help="The dataset's folder, local, gs:// or s3://.", metavar="DATASET")
]
Version = Annotated[
    str | None, typer.Option(help="A version's number or tag. By default, the newest.", metavar="V")
]
SpecFile = Annotated[
    str | None,
    typer.Option(
        "--spec", callback=not_empty, help="The YAML file that describes the dataset.", metavar="FILE"
    ),
]
RangeSize = Annotated[
    int | None,
    typer.Option(
        parser=_size,
        help="Read sources in pieces of this size, such as 64KiB. The rows stay the same.",
        metavar="SIZE",
    ),
]
Workers = Annotated[int | None, typer.Option(min=1, help="The most worker processes to start.", metavar="N")]
Deep = Annotated[bool, typer.Option("--deep", help="Also decode every record, which is slower.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def opened(dataset: str, version: str | None) -> "tuple[Folder, Manifest]":
    from shardmill.catalog.folder import Folder
    from shardmill.catalog.versions import resolve

    folder = Folder(dataset)
    return folder, resolve(folder, version)


def split_names(option: str | None) -> list[str] | None:
    """Read `--split`. None stands for all splits."""
    return option.split(",") if option else None


def column_names(option: str | None, data: "shardmill.Dataset") -> list[str] | None:
    """Read `--columns`. One column's whole name stands for itself, even if it holds commas or quotes."""
    if option is None:
        return None
    if any(column.name == option for column in data.columns):
        return [option]
    try:
        return next(csv.reader([option], skipinitialspace=True))
    except csv.Error:
        raise UsageError("--columns is one line of CSV. Put a name with a line break in quotes.") from None


def source_uris(manifest: "Manifest", patterns: list[str] | None, skip_newest: int) -> list[str] | None:
    """List the sources that match, less those of them that arrived last. None stands for all."""
    from shardmill.read.shares import Share

    if patterns is None and not skip_newest:
        return None
    keys = Share.of(manifest, None, patterns).sources
    uris = [source.uri for source in manifest.read_sources() if source.key in keys]
    if skip_newest >= len(uris):
        raise UsageError(f"--skip-newest {skip_newest} leaves no source, since there are {len(uris):,}.")
    return uris[: len(uris) - skip_newest]


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print warnings as sentences, without the line of Python that they came from."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
        yield

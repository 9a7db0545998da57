"""Arguments that several commands take."""

from typing import Annotated

import typer

from shardmill.errors import UsageError

NO_SOURCE = "Name a SOURCE, or set source in the spec."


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


Dataset = Annotated[str, typer.Argument(help="The dataset's folder, local or gs://.", metavar="DATASET")]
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

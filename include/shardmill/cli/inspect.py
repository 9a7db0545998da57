"""`inspect` and `schema`: help with writing a spec."""

from pathlib import Path
from typing import Annotated

import typer

from shardmill.cli.arguments import SpecFile
from shardmill.errors import NO_SOURCE, UsageError

commands = typer.Typer()


@commands.command()
def inspect(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A file, local, gs:// or s3://. By default, the first in the spec's source.",
            metavar="SOURCE",
        ),
    ] = None,
    spec_file: SpecFile = None,
    write: Annotated[
        Path | None,
        typer.Option(help="Write the spec to this new file, instead of printing it.", metavar="FILE"),
    ] = None,
    fast: Annotated[
        bool,
        typer.Option("--fast", help="Write the settings for fast training: vectors, ids and lists."),
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(help="The column to predict. Repeat it for several.", metavar="NAME")
    ] = None,
) -> None:
    """Show how a file would be read, and write a first spec for it.

    This reads only samples. It shows the dialect, the types and the first rows, and tries the spec's
    expressions. With --label, the spec keeps the label, and what would give it away, out of the features.
    """
    from shardmill.cli.inspect_report import report
    from shardmill.kernels import expecting, usual_kernels
    from shardmill.schema.specs import load_spec, with_settings
    from shardmill.spec.spec import Spec

    spec = load_spec(spec_file) if spec_file else Spec()
    if label:
        spec = with_settings(spec, {"label": label if label[1:] else label[0]})
    if not (source or spec.source):
        raise UsageError(NO_SOURCE)
    with expecting(usual_kernels("shardmill.sources")):
        report((source,) if source else spec.source, spec, write, fast=fast)


@commands.command()
def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    import json

    from shardmill.spec.spec import Spec

    print(json.dumps(Spec.model_json_schema(), indent=2))

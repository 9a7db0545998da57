"""The `shardmill` command. Commands import what they need when they run, so that `--help` is instant."""

import logging
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from shardmill import __version__
from shardmill.cli import (
    airflow_home,
    convert,
    doctor,
    export,
    history,
    inspect,
    maintenance,
    quality,
    reading,
    worker,
)
from shardmill.errors import STOPPED, ShardmillError

app = typer.Typer(
    help="Turn CSV, Parquet and JSON Lines files into versioned TFRecord datasets. Start with inspect.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in (
    convert,
    inspect,
    reading,
    export,
    quality,
    history,
    maintenance,
    airflow_home,
    doctor,
    worker,
):
    app.add_typer(_module.commands)
    for _command in _module.commands.registered_commands:
        # List each command with the whole first line of its help. By default, that is cut off to fit.
        _command.short_help = (_command.callback.__doc__ or "").partition("\n")[0]


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print shardmill's version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command. An error that shardmill explains ends it with a message and that error's status."""
    logger = logging.getLogger("shardmill")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, _stop)
    try:
        app(prog_name="shardmill")
    except ShardmillError as error:
        print(f"Error: {error.worded('cli')}", file=sys.stderr)
        sys.exit(error.exit_status)


def _stop(number: int, _frame: FrameType | None) -> None:
    """Unwind, so that a write in flight ends and workers are stopped."""
    print(STOPPED, file=sys.stderr)
    sys.exit(128 + number)

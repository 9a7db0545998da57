"""The command line, called in this process."""

import json

from typer.testing import CliRunner

from shardmill.cli import app
from shardmill.errors import ShardmillError


def attempt(*arguments, env=None):
    """Run a command, and give its exit status and what it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env)
    if isinstance(result.exception, ShardmillError):
        return result.exception.exit_status, f"{result.stdout}{result.exception.worded('cli')}"
    if not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return result.exit_code, result.stdout


def run(*arguments, status=0):
    """Run a command that must end with this status, and give what it printed."""
    ended, printed = attempt(*arguments)
    assert ended == status, printed
    return printed


def lines(*arguments):
    """Run a command that prints JSON Lines."""
    return [json.loads(line) for line in run(*arguments).splitlines()]


def manifest(dataset):
    return lines("show", dataset, "--json")[0]


def rows_by_split(dataset, *arguments):
    """The rows of each split, in order of their `id`."""
    (shown,) = lines("show", dataset, "--json", *arguments)
    return {
        split: sorted(lines("cat", dataset, "--split", split, *arguments), key=lambda row: row["id"])
        for split in shown["splitting"]["splits"]
    }

"""Running a command inside the test's process, where a process of its own would only cost time."""

from typer.testing import CliRunner

from shardmill.cli import app
from shardmill.errors import ShardmillError


def command(*arguments, status=0):
    """Check the exit status, and give all that the command printed, its error included."""
    done = CliRunner().invoke(app, list(map(str, arguments)))
    error = done.exception
    if error and not isinstance(error, ShardmillError | SystemExit):
        raise error
    known = isinstance(error, ShardmillError)
    text = done.output + (f"Error: {error.worded('cli')}" if known else "")
    assert (error.exit_status if known else done.exit_code) == status, text
    return text

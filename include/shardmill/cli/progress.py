"""A progress bar over the local runner."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress
from rich.console import Console

from shardmill.build.stages import rounds
from shardmill.build.workers.local import forked, run_locally, spawned
from shardmill.catalog.builds import Build
from shardmill.errors import ShardmillError

_REFRESH_SECONDS = 0.25  # twice as often as a local worker stores its progress


def run_with_bar(build: Build, name: str) -> None:
    """Run a round on this machine, with a progress bar if there is a terminal."""
    run_locally(build, name, forked if sys.platform == "linux" else spawned, lambda: _bar(build, name))


@contextmanager
def _bar(build: Build, name: str) -> Iterator[None]:
    """Show the workers' stored progress until the block is left."""
    console, round_ = Console(stderr=True), build.round(name)
    if round_ is None or not console.is_terminal:
        yield
        return
    columns = (progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
    doing = rounds()[name].description
    bar = progress.Progress(doing, progress.BarColumn(), *columns, console=console, transient=True)
    task = bar.add_task(name, total=round_.bytes)
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(_REFRESH_SECONDS):
            with suppress(ShardmillError):
                if done := build.progress(name):
                    bar.update(task, completed=done.bytes)

    watcher = threading.Thread(target=watch)
    with bar:
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()

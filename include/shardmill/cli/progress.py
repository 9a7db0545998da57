"""A progress bar over the local runner."""

import threading
from contextlib import suppress

from rich import progress
from rich.console import Console

from shardmill.catalog.builds import Build
from shardmill.errors import ShardmillError
from shardmill.formats.build import RoundName
from shardmill.steps.local import run_locally

_DOING = {"convert": "Converting", "rescan": "Finding record starts", "repair": "Repairing"}


def run_with_bar(build: Build, name: RoundName) -> None:
    console, round_ = Console(stderr=True), build.round(name)
    if round_ is None or not console.is_terminal:
        run_locally(build, name)
        return
    columns = (progress.DownloadColumn(), progress.TransferSpeedColumn(), progress.TimeRemainingColumn())
    finished = threading.Event()
    with progress.Progress(
        _DOING[name], progress.BarColumn(), *columns, console=console, transient=True
    ) as bar:
        task = bar.add_task(name, total=None if name == "rescan" else round_.bytes)

        def watch() -> None:
            while not finished.wait(0.25):
                with suppress(ShardmillError):
                    if done := build.progress(name):
                        bar.update(task, completed=done.bytes)

        threading.Thread(target=watch, daemon=True).start()
        try:
            run_locally(build, name)
        finally:
            finished.set()

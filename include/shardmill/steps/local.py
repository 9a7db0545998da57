"""The local runner: a round's workers as processes on this machine."""

import subprocess
import sys
from contextlib import ExitStack

from shardmill.catalog.builds import Build
from shardmill.errors import PermanentError, WorkerError
from shardmill.formats.build import RoundName
from shardmill.steps.sense import check_unchanged
from shardmill.steps.worker import work


def run_locally(build: Build, name: RoundName) -> None:
    round_ = build.round(name)
    if round_ is None:
        return
    with build.step(name):
        if round_.workers == 1:
            work(build.round_uri(name), 0)
            return
        with ExitStack() as stack:
            workers = [_start(stack, build.round_uri(name), index) for index in range(round_.workers)]
            for index, worker in enumerate(workers):
                errors = worker.communicate()[1].strip().removeprefix("Error: ")
                if worker.returncode:
                    check_unchanged(build)
                    kind = PermanentError if worker.returncode == PermanentError.exit_status else WorkerError
                    raise kind(
                        errors or f"Worker {index} ended with status {worker.returncode}. Run again to go on."
                    )


def _start(stack: ExitStack, uri: str, index: int) -> "subprocess.Popen[str]":
    # -P keeps the current folder, where a user may have a csv.py, off the worker's import path.
    command = [sys.executable, "-P", "-m", "shardmill", "worker", uri, "--index", str(index)]
    worker = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
    stack.callback(worker.terminate)
    return worker

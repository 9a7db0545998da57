"""The local runner: a round's workers as processes on this machine."""

import logging
import multiprocessing
import os
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO

from shardmill.build.stages import rounds
from shardmill.build.workers.watch import Watch
from shardmill.build.workers.worker import work
from shardmill.catalog.builds import Build
from shardmill.errors import PermanentError, ShardmillError, WorkerError
from shardmill.format.parts import Round
from shardmill.kernels import prepare, usual_kernels
from shardmill.rounds.parts import workers_in_memory
from shardmill.storage.temporary import temporary_file

log = logging.getLogger(__name__)

Poll = Callable[[], int | None]
"""Gives a worker's exit status, or None while it runs."""
Start = Callable[[str, int, int], AbstractContextManager[Poll]]
"""Starts a worker from a round's URI, an index and a descriptor for its errors. Leaving ends it."""

_POLL_SECONDS, _WATCH_SECONDS = 0.01, 1
_WAKING_SECONDS = 15
"""A check that is this late means that the machine slept. The workers then get as long to report."""
_GRACE_SECONDS = 5
"""How long a worker gets to end before it is killed. A frozen one would never end by itself."""
_RESTARTS = 2
"""How often a worker is started again after a signal ends it, as when the machine runs out of memory."""


@contextmanager
def spawned(uri: str, index: int, errors: int) -> Iterator[Poll]:
    """Start a worker as a new interpreter, which is safe from any process."""
    # -P keeps the current folder, where a user may have a csv.py, off the worker's import path.
    command = [sys.executable, "-P", "-m", "shardmill", "worker", uri, "--index", str(index)]
    with subprocess.Popen(command, stderr=errors) as worker:
        try:
            yield worker.poll
        finally:
            worker.terminate()
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_GRACE_SECONDS)
            worker.kill()


@contextmanager
def forked(uri: str, index: int, errors: int) -> Iterator[Poll]:
    """Start a worker as a copy of this process, which has its imports and kernels loaded already.

    That is safe only on Linux, from a process with one thread.
    """

    def run() -> None:
        os.dup2(errors, sys.stderr.fileno())
        try:
            work(uri, index)
        except ShardmillError as error:
            print(error.worded("cli"), file=sys.stderr)
            sys.exit(error.exit_status)

    worker = multiprocessing.get_context("fork").Process(target=run)
    worker.start()
    try:
        yield lambda: worker.exitcode
    finally:
        worker.terminate()
        worker.join(_GRACE_SECONDS)
        worker.kill()
        worker.join()


def run_locally(
    build: Build,
    name: str,
    start: Start = spawned,
    watched: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Run a round's workers on this machine, and wait for them. A lone worker runs in this process.

    `watched` is entered once the workers have started, so it may start threads.
    """
    round_, uri = build.round(name), build.round_uri(name)
    if round_ is None:
        return
    stage = rounds()[name]
    with build.step(name, starts_round=True), ExitStack() as stack:
        stage.load()  # so that forked workers inherit its modules
        if stage.loads_kernels:
            prepare(usual_kernels())  # once, here: forked workers inherit them, and spawned ones load them
        if round_.workers == 1:
            with watched():
                work(uri, 0)
            return
        pool = _Pool(build, round_, stack)
        pool.fill(start)
        stack.enter_context(watched())
        pool.finish()


@dataclass
class _Worker:
    index: int
    poll: Poll
    errors: IO[str]
    resources: ExitStack


class _Pool:
    """Runs as many workers at once as memory allows, and starts another for one that is killed or lags."""

    def __init__(self, build: Build, round_: Round, stack: ExitStack) -> None:
        self._build, self._uri, self._stack = build, build.round_uri(round_.name), stack
        stall_timeout = build.plan.settings.runner.stall_timeout
        self._watch = Watch(build, round_, stall_timeout)
        self._at_once = workers_in_memory(build.plan.recipe.output)
        self._waiting, self._running = deque(range(round_.workers)), list[_Worker]()
        self._restarts, self._backed_up = Counter[int](), set[int]()

    def fill(self, start: Start) -> None:
        while self._waiting and len(self._running) < self._at_once:
            index, resources = self._waiting.popleft(), self._stack.enter_context(ExitStack())
            errors = resources.enter_context(temporary_file("w+"))
            poll = resources.enter_context(start(self._uri, index, errors.fileno()))
            self._running.append(_Worker(index, poll, errors, resources))

    def finish(self) -> None:
        next_poll = time.time() + _WATCH_SECONDS
        while self._running:
            time.sleep(_POLL_SECONDS)
            while ended := next((worker for worker in self._running if worker.poll() is not None), None):
                self._note_end(ended)
            if time.time() - next_poll > _WAKING_SECONDS:
                next_poll = time.time() + _WAKING_SECONDS
            elif self._running and time.time() > next_poll:
                self._poll()
                next_poll = time.time() + _WATCH_SECONDS
            self.fill(spawned)  # there may be threads by now, so a fork is not safe

    def _note_end(self, worker: _Worker) -> None:
        status, index = worker.poll() or 0, worker.index
        killed = status < 0 or status > 128
        if status and not (killed and self._restarts[index] < _RESTARTS):
            self._build.check_unchanged()
            worker.errors.seek(0)
            told = worker.errors.read().strip().removeprefix("Error: ")
            kind = PermanentError if status == PermanentError.exit_status else WorkerError
            raise kind(told or f"Worker {index} ended with status {status}. Run again to go on.")
        for over in [worker] if killed else [one for one in self._running if one.index == index]:
            self._running.remove(over)
            over.resources.close()
        if killed:
            log.warning(
                "Worker %d ended with status %d. Another goes on from its finished work.", index, status
            )
            self._restarts[index] += 1
            self._waiting.append(index)

    def _poll(self) -> None:
        state = self._watch.poll()
        if state.finished:
            self._running.clear()
        if state.stalled:
            raise WorkerError(state.stalled)
        for index in {worker.index for worker in self._running} & set(state.lagging) - self._backed_up:
            log.warning("Worker %d is far behind the others. Another does the same work beside it.", index)
            self._backed_up.add(index)
            self._waiting.appendleft(index)
            self._at_once = max(self._at_once, len(self._running) + 1)

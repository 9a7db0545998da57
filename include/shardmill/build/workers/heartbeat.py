"""A worker's progress file, which it writes only while it gets work done."""

import threading
import time
from contextlib import suppress

from shardmill.build.converting.uploader import Uploader
from shardmill.catalog.builds import Build
from shardmill.errors import StorageError
from shardmill.format.parts import Progress
from shardmill.storage.buckets import last_sent

_LOCAL_BEAT_SECONDS = 0.5  # often enough for a progress bar
_REMOTE_BEAT_SECONDS = 5.0  # a bucket takes only one write a second to a name
_BUSY = 0.02
"""The share of a core above which a worker is computing. One that only waits and retries takes less."""


class Heartbeat:
    """Tells a progress bar how far the worker is, and gc and the round's `Watch` that it is not stuck.

    A long sort and an upload over a slow link finish nothing for minutes, so both count as work too.
    """

    def __init__(self, build: Build, path: str) -> None:
        self._folder, self._path = build.folder, path
        self._interval = _REMOTE_BEAT_SECONDS if build.folder.store.is_remote else _LOCAL_BEAT_SECONDS
        self._started, self._cpu_before = time.time(), time.process_time()
        self._units = self._bytes = 0
        self._over, self._background = threading.Event(), Uploader()

    def __enter__(self) -> "Heartbeat":
        self._background.then(self._beat)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._over.set()
        with self._background:
            if error is None:
                self._background.wait()
                self._store(self._progress().but(finished=True))

    def advance(self, units: int, size: int) -> None:
        """Count finished units and bytes."""
        self._units += units
        self._bytes += size

    def _beat(self) -> None:
        before = self._progress().but(units=0, bytes=0)
        while not self._over.wait(self._interval):
            now = self._progress()
            computed = now.cpu_seconds - before.cpu_seconds > _BUSY * self._interval
            if (
                computed
                or (now.units, now.bytes) != (before.units, before.bytes)
                or last_sent() > before.updated
            ):
                self._store(now)
            before = now

    def _progress(self) -> Progress:
        return Progress(
            units=self._units,
            bytes=self._bytes,
            started=self._started,
            updated=time.time(),
            cpu_seconds=time.process_time() - self._cpu_before,
        )

    def _store(self, progress: Progress) -> None:
        with suppress(StorageError):
            self._folder.put(self._path, progress)

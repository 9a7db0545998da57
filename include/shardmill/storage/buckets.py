"""What the stores for Cloud Storage and S3 have in common. A URI is `SCHEME://BUCKET/NAME`."""

import random
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from errno import EACCES
from typing import Generic, NamedTuple, Protocol, TypeVar

from shardmill.errors import StorageError
from shardmill.storage.base import Data

C = TypeVar("C")
T = TypeVar("T")

CONNECTIONS = 64
"""Room for several steps' requests at once. The clients' default of 10 would drop and redial."""
WRITER = "shardmill-write"
"""The metadata key by which `update` knows its own write."""
NO_OBJECT = ""
"""The version that a write replaces if it must only create."""
WHEN_THROTTLED = 5
"""Times the usual patience. A bucket takes some minutes to adapt to a higher rate."""
FEWER_WORKERS = "The bucket takes no more requests. Run fewer workers at once."
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 20
_hurried: ContextVar[bool] = ContextVar("hurried", default=False)
_last_sent = 0.0


@contextmanager
def in_a_hurry() -> Iterator[None]:
    """Give up on a bucket after seconds and not minutes, for a check whose result a person is waiting for."""
    token = _hurried.set(True)
    try:
        yield
    finally:
        _hurried.reset(token)


def longest_silence() -> float:
    """Say after how many seconds a connection that carries nothing is given up."""
    return 20 if _hurried.get() else 120


def note_sent() -> None:
    """Note that a part of a large upload has gone out. On a slow link that is a worker's only progress."""
    global _last_sent
    _last_sent = time.time()


def last_sent() -> float:
    """Give the time of the last `note_sent` in seconds since 1970, or 0 if there was none."""
    return _last_sent


class Failure(Exception):
    """Why a request failed, in words that are safe to show.

    `patience` says for how long trying again could help, as a multiple of the store's. It is 0 if it cannot.
    """

    def __init__(self, reason: str, patience: float = 1, *, is_denial: bool = False) -> None:
        super().__init__(reason)
        self.patience, self.is_denial = patience, is_denial


CONTENDED, DAMAGED = "other writers keep changing it.", "the bytes that arrived do not match their checksum."


class Current(NamedTuple):
    """An object as it is now."""

    content: bytes
    version: str
    """What a write names to replace only this."""
    writer: str | None


class Sending(Protocol):
    """One object's bytes on their way up."""

    def attempt(self) -> bool:
        """Send what the server lacks, and tell whether its condition held. After a failure, call it again."""

    def kept(self) -> int:
        """Say how much the server is known to have kept."""


class BucketStore(ABC, Generic[C]):
    """A `Store` that is reached over a network, and tries again after a passing failure."""

    is_remote = True
    has_folders = False
    read_size = 2**23
    parallel_requests = 16

    def __init__(self, client: Callable[[], C]) -> None:
        self.client, self.silence = client, longest_silence()
        self.patience: float = 10 if _hurried.get() else 180
        """Seconds for which an operation that fails in a passing way is retried, from its last progress."""

    @abstractmethod
    def _failure_of(self, error: Exception) -> Failure | None:
        """Explain an error of the client. None if it is not one."""

    @abstractmethod
    def _current(self, uri: str) -> Current | None:
        """Fetch an object once. None if there is none."""

    @abstractmethod
    def _upload(
        self, uri: str, data: Data, replaces: str | None, metadata: dict[str, str]
    ) -> AbstractContextManager[Sending]:
        """Prepare a write that replaces only that version, or with None, any."""

    def resolve(self, uri: str) -> str:
        return uri

    def create(self, uri: str, data: Data) -> bool:
        def attempt() -> bool:
            if upload.attempt():
                return True
            if there := self._current(uri):  # which may be from an earlier attempt whose reply was lost
                return there.content == bytes(data)
            raise Failure(CONTENDED)

        with self._upload(uri, data, NO_OBJECT, {}) as upload:
            return self._retried("write", uri, attempt, upload.kept)

    def put(self, uri: str, data: Data) -> None:
        with self._upload(uri, data, None, {}) as upload:
            self._retried("write", uri, upload.attempt, upload.kept)

    def update(self, uri: str, change: Callable[[bytes | None], bytes | None]) -> None:
        mark = uuid.uuid4().hex

        def attempt() -> None:
            there = self._current(uri)
            if there and there.writer == mark:  # an earlier attempt's reply was lost
                return
            if (data := change(there.content if there else None)) is None:
                return
            with self._upload(uri, data, there.version if there else NO_OBJECT, {WRITER: mark}) as upload:
                if not self._retried("write", uri, upload.attempt, upload.kept):
                    raise Failure(CONTENDED)

        self._retried("write", uri, attempt)

    def _retried(
        self, verb: str, uri: str, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0
    ) -> T:
        """Call `attempt` until it works, with jittered exponential backoff, or raise a `StorageError`.

        The time counts from when `progress` last grew. The backoff also meets a limit of one write a second
        to a name. The client's own error is never chained, since it may hold a credential.
        """
        failing_since, furthest, pause = 0.0, -1, _FIRST_PAUSE
        while True:
            try:
                return attempt()
            except Exception as error:
                if not (failure := error if isinstance(error, Failure) else self._failure_of(error)):
                    raise
                if not failure.patience:
                    denial = PermissionError(EACCES, "Forbidden", uri) if failure.is_denial else None
                    raise StorageError(f"Cannot {verb} {uri}: {failure}") from denial
                if progress() > furthest:
                    failing_since, furthest, pause = time.monotonic(), progress(), _FIRST_PAUSE
                if time.monotonic() - failing_since > failure.patience * self.patience:
                    raise StorageError(f"Cannot {verb} {uri}, even after retries: {failure}") from None
            time.sleep(random.uniform(0, min(pause, self.patience)))
            pause = min(2 * pause, _LONGEST_PAUSE)


def split(uri: str) -> tuple[str, str]:
    """Give the names of the bucket and of the object."""
    bucket, _, name = uri.partition("://")[2].partition("/")
    return bucket, name


def content_type(name: str) -> str:
    return "application/json" if name.endswith(".json") else "application/octet-stream"

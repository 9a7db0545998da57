"""What the stores for Cloud Storage and S3 have in common. A URI is `SCHEME://BUCKET/NAME`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Generic, TypeVar

C = TypeVar("C")

WRITER = "shardmill-write"
"""The metadata key by which `update` knows its own write."""
_hurried: ContextVar[bool] = ContextVar("hurried", default=False)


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


@dataclass
class BucketStore(Generic[C]):
    """The settings of a `Store` that is reached over a network, and tries again after a passing failure."""

    client: Callable[[], C]
    patience: float = field(default_factory=lambda: 10 if _hurried.get() else 180)
    """Seconds for which an operation that fails in a passing way is tried again, from its last progress."""
    silence: float = field(default_factory=longest_silence)
    is_remote: bool = True
    has_folders: bool = False
    read_size: int = 2**23
    parallel_requests: int = 16
    writes_appear_whole: bool = True
    keeps_checksums: bool = True

    def resolve(self, uri: str) -> str:
        return uri


def split(uri: str) -> tuple[str, str]:
    """Give the names of the bucket and of the object."""
    bucket, _, name = uri.partition("://")[2].partition("/")
    return bucket, name

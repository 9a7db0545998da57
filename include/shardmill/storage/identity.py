"""Whose identity reaches the buckets of each scheme: one that a caller supplies, or else the machine's."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeVar

C = TypeVar("C")

Supply = Callable[[str], Any]
"""From a scheme to what its store logs in with, or to None for the machine's own identity.

That is a `google.cloud.storage.Client` for `gs`, and a `Login` for `s3`.
"""


@dataclass(frozen=True)
class Login:
    """An identity for S3: a boto3 session, and the arguments of its `client`."""

    session: Any
    endpoint_url: str | None = None
    verify: bool | str | None = None
    config: Any = None
    has_own_keys: bool = False
    """Whether its keys are others than those that boto3 finds on this machine."""


class _Identity:
    """Keeps a client for each scheme and process, since a forked child must not use its parent's sockets."""

    def __init__(self, supply: Supply) -> None:
        self._clients: dict[tuple[str, int], Any] = {}
        self._locks: dict[int, threading.Lock] = {}
        self._supply = supply
        weakref.finalize(self, _close, self._clients).atexit = False

    def client(self, scheme: str, make: Callable[[Any], Any]) -> Any:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            if (scheme, process) not in self._clients:
                self._clients[scheme, process] = make(self._supply(scheme))
            return self._clients[scheme, process]


def _close(clients: dict[tuple[str, int], Any]) -> None:
    """Close connections at once. Clients refer to themselves, so they would last until a full collection."""
    for client in clients.values():
        client.close()


_supplied: ContextVar[_Identity | None] = ContextVar("supplied", default=None)
_in_use: list[_Identity] = []


@contextmanager
def use_identity(supply: Supply) -> Iterator[None]:
    """Reach buckets with what `supply` gives. It is asked about a scheme only once that is used.

    It holds in this context and in its copies (`asyncio.to_thread`, `overlapped`), so each of a
    triggerer's triggers keeps its own. A thread that did not inherit a context gets it too, provided
    that no other is in use.
    """
    identity = _Identity(supply)
    token = _supplied.set(identity)
    _in_use.append(identity)
    try:
        yield
    finally:
        _in_use.remove(identity)
        _supplied.reset(token)


def lazy_client(scheme: str, make: Callable[[Any], C], variables: Sequence[str]) -> Callable[[], C]:
    """Give a function that finds the current identity's client, which `make` makes at its first use.

    The machine's own client is made again if one of these environment variables changes.
    """
    supplied = _supplied.get()
    identities = [supplied] if supplied else _in_use.copy()
    if len(identities) > 1:
        raise RuntimeError("Several identities are in use, and this thread inherited none of them.")
    if identities:
        return partial(identities[0].client, scheme, make)
    return partial(_client_of_the_machine, scheme, make, variables)


def _client_of_the_machine(scheme: str, make: Callable[[Any], Any], variables: Sequence[str]) -> Any:
    return _of_the_machine(*map(os.environ.get, variables)).client(scheme, make)


@lru_cache(maxsize=4)  # so that the connections of earlier settings are closed
def _of_the_machine(*_settings: str | None) -> _Identity:
    return _Identity(lambda _scheme: None)

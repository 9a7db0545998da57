"""Keeping several requests in flight, to hide a store's latency."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from shardmill.storage.base import Entry
from shardmill.storage.schemes import store_for

T = TypeVar("T")
R = TypeVar("R")


def overlapped(call: Callable[[T], R], items: Iterable[T], at_once: int) -> Iterator[R]:
    """Map a call over items, in order, with up to `at_once` calls running ahead of the consumer."""
    if at_once == 1:
        yield from map(call, items)
        return
    with ThreadPoolExecutor(at_once) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(copy_context().run, call, item))
            if len(running) > at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def requests_at_once(uris: Iterable[str], most: int = sys.maxsize) -> int:
    """Choose `at_once` for requests about some files: as many as suit the first one's store, up to `most`."""
    first = next(iter(uris), None)
    return max(min(store_for(first).parallel_requests, most), 1) if first else 1


def with_checksums(entries: Sequence[Entry]) -> list[Entry]:
    """Fill in the checksums that a listing left out, with one request for each.

    S3 lists none, nor does Cloud Storage under customer-managed keys. An entry stays as it is if its
    file has changed since, or if even that request gives none.
    """
    unknown = (entry.uri for entry in entries if entry.crc32c is None and not entry.other_checksum)
    lacking = [uri for uri in unknown if store_for(uri).is_remote]
    asked = overlapped(lambda uri: store_for(uri).stat(uri), lacking, requests_at_once(lacking))
    found = {(entry.uri, entry.generation): entry for entry in asked if entry}
    return [found.get((entry.uri, entry.generation), entry) for entry in entries]

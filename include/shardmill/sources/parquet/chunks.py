"""Fetches a Parquet file's column chunks in a few large requests, ahead of Arrow's many small reads."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shardmill.format.sources import SourceFile
from shardmill.sources import pinned
from shardmill.spec.spec import KiB, MiB
from shardmill.storage import overlapped, requests_at_once

HELD = 64 * MiB
"""About the most that is held at once, so that a large row group is never in memory whole."""
LEAST_SLICE = 16 * KiB
_LONGEST_GAP = 128 * KiB
"""Fetching this many bytes that are not wanted costs about as much CPU time as one more request."""


@dataclass(eq=False)
class _Request:
    start: int
    stop: int
    unread: int
    """How many of its bytes Arrow has yet to ask for. It asks for each once."""


class Chunks:
    """Reads some column chunks of some row groups. Any other byte of the file costs a request of its own."""

    def __init__(self, file: SourceFile, groups: Iterable[Sequence[range]] = ()) -> None:
        """Take the byte ranges of each row group's chunks, in the order in which the groups are read."""
        self._file = file
        requests = _joined(piece for chunks in groups for piece in _in_order_of_need(chunks))
        self._waiting = dict.fromkeys(requests)
        self._held: dict[_Request, bytes] = {}
        self._by_start = sorted(requests, key=lambda request: request.start)
        self._starts = [request.start for request in self._by_start]

    def fetch(self, most: int, needed: Sequence[_Request] = ()) -> None:
        """Make the needed requests and the next ones, side by side, until about `most` bytes are held."""
        chosen = dict.fromkeys(needed)
        size = sum(request.stop - request.start for request in (*self._held, *chosen))
        for request in self._waiting:
            if size >= most:
                break
            chosen[request], size = None, size + request.stop - request.start
        at_once = requests_at_once([self._file.uri], len(chosen))
        fetched = overlapped(lambda one: pinned.read(self._file, one.start, one.stop), chosen, at_once)
        for request, data in zip(chosen, fetched, strict=True):
            self._held[request] = data
            del self._waiting[request]

    def read(self, start: int, stop: int) -> bytes | memoryview:
        """Give these bytes, as far as the file goes."""
        first, last = max(bisect_right(self._starts, start) - 1, 0), bisect_right(self._starts, stop - 1)
        requests = [request for request in self._by_start[first:last] if request.stop > start]
        if needed := [request for request in requests if request in self._waiting]:
            self.fetch(HELD, needed)
        parts: list[bytes | memoryview] = []
        for request in requests:
            if request in self._held and request.start <= start < request.stop:
                parts.append(memoryview(self._held[request])[start - request.start : stop - request.start])
                start += len(parts[-1])
                request.unread -= len(parts[-1])
                if request.unread <= 0:
                    del self._held[request]
        if start < stop:
            parts.append(pinned.read(self._file, start, stop))
        return parts[0] if len(parts) == 1 else b"".join(parts)


def _in_order_of_need(chunks: Sequence[range]) -> Iterator[range]:
    """Cut a row group's chunks into slices. Arrow moves through them all together, so they take turns."""
    in_a_turn = HELD // 4
    turns = math.ceil(sum(map(len, chunks)) / in_a_turn)
    size = min(max(in_a_turn // max(len(chunks), 1), LEAST_SLICE), pinned.PIECE)
    slices = sorted(
        (turns * (at - chunk.start) // len(chunk), at, min(at + size, chunk.stop))
        for chunk in chunks
        for at in chunk[::size]
    )
    return (range(start, stop) for _, start, stop in slices)


def _joined(slices: Iterable[range]) -> list[_Request]:
    """Make one request of each run of slices that lie close together."""
    requests: list[_Request] = []
    for piece in slices:
        last = requests[-1] if requests else None
        if last and 0 <= piece.start - last.stop <= _LONGEST_GAP and piece.stop - last.start <= pinned.PIECE:
            last.stop, last.unread = piece.stop, last.unread + len(piece)
        else:
            requests.append(_Request(piece.start, piece.stop, len(piece)))
    return requests

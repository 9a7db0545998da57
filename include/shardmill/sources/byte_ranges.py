"""Cuts a source into ranges of bytes, reads them, and proves that the spans which were read cover it.

It suits any format whose records lie end to end.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain as joined
from typing import NamedTuple

import numpy as np

from shardmill.format.cuts import Cut, SourceTable, Starts
from shardmill.shards.tfrecord.crc import combine
from shardmill.sources.base import OpenSpan
from shardmill.sources.chain import SpanChain
from shardmill.sources.opening import Content
from shardmill.sources.packing import streams
from shardmill.sources.packing.stored import Stored
from shardmill.sources.pinned import PIECE, Tally, has_checksum, tally_of
from shardmill.sources.records import Records
from shardmill.spec.spec import GiB, KiB
from shardmill.storage import store_for

RANGES_PER_UNIT = 32
"""Evenly spaced, so a unit of a source that is sorted by label has about the source's mix of labels."""
_LARGE_OBJECT, _RANGES_PER_UNIT_OF_A_LARGE_OBJECT = GiB, 8
"""A bucket limits requests and not their size, so a source that many workers read gets longer ranges."""
_LEAST_RECORDS_PER_RANGE = 4
"""Each range reads past its end, so with fewer records most bytes would be read twice."""
# A range is fetched with a little of the next, so that its last record seldom needs a request of its own.
_RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD, _MOST_LOOKAHEAD = 32, 4 * KiB, 64 * KiB

Pieces = Iterator[tuple[Records, bytes | memoryview]]
"""Runs of records, each with the bytes that it was read from."""


def between(table: SourceTable, head: bytes, foot: bytes) -> SourceTable:
    """Place a table's records between the first and last bytes of its text, which no span will cover."""
    if table.stream:  # whose one span covers all its stored bytes
        return table.but(begin=len(head))
    end = table.bytes - len(foot)
    above, below = Tally(table.other_checksum).add(head), Tally(table.other_checksum, end).add(foot)
    return table.but(
        begin=len(head),
        end=end,
        head_crc32c=above.crc32c,
        foot_crc32c=below.crc32c,
        outer_share=above.share ^ below.share,
    )


def without_records(table: SourceTable) -> SourceTable:
    """Count all the stored bytes of a table's file as its head."""
    whole = tally_of(table.file)
    return table.but(begin=whole.stop, end=whole.stop, head_crc32c=whole.crc32c, outer_share=whole.share)


def cut(
    table: SourceTable, record_size: float, unit_records: float, shuffle: bool, range_size: int | None
) -> Cut:
    """Cut a source whose average record has `record_size` bytes. A stream is one range and one unit."""
    size = table.end - table.begin
    if table.stream or not size:
        return Cut(table=table, range_size=PIECE, units=int(bool(table.stream)), interleaved=False)
    units = math.ceil(size / record_size / unit_records)
    if range_size is None:
        roomy = size // (_LEAST_RECORDS_PER_RANGE * units * record_size)
        large = size >= _LARGE_OBJECT and store_for(table.file.uri).is_remote
        wanted = _RANGES_PER_UNIT_OF_A_LARGE_OBJECT if large else RANGES_PER_UNIT
        spread = min(wanted, roomy) if shuffle and units > 1 else 1
        ranges_per_unit = max(spread, math.ceil(size / units / PIECE))
        range_size = math.ceil(size / (units * ranges_per_unit))
    units = min(units, math.ceil(size / range_size))
    return Cut(table=table, range_size=range_size, units=units, interleaved=shuffle)


class Fetched(NamedTuple):
    """The first bytes of a range, from `origin` on. Unless its start is proven, that is one byte early."""

    origin: int
    data: bytes
    end: int
    proven: bool


class ByteRangeReader(ABC):
    """Reads a range from the first line that starts in it to the end of its last record."""

    def __init__(self, cut: Cut) -> None:
        self._cut, self._table, self._content = cut, cut.table, Content.of(cut.table)
        self._lookahead = min(max(cut.range_size // _RANGE_PER_LOOKAHEAD, _LEAST_LOOKAHEAD), _MOST_LOOKAHEAD)

    @abstractmethod
    def _first_start(self, data: bytes, size: int, *, final: bool) -> int | None:
        """Find or guess the first index, from 1 to `size`, at which a line starts."""

    @abstractmethod
    def _read(self, text: Iterator[bytes], start: int, before: int | None) -> Pieces:
        """Read the lines that start from the index `start`, which is in the first piece, up to `before`."""

    def check_one_table(self, records: Records) -> None:  # noqa: B027
        pass

    def fetch(self, index: int, starts: Starts) -> Fetched | None:
        begin, end = self._cut.bounds(index)
        start = starts.get(index, begin)
        if start is None:
            return None
        proven = index == 0 or index in starts
        origin = start if proven else begin - 1
        stop = min(min(end, origin + PIECE) + self._lookahead, self._table.end)
        return Fetched(origin, b"" if self._table.stream else self._content.read(origin, stop), end, proven)

    def open(self, fetched: Fetched) -> OpenSpan | None:
        (origin, data, end, proven), table = fetched, self._table
        if table.packing and table.stream:
            stored = Stored(table.file)
            text = streams.between(
                streams.text(stored, table.packing), table.begin, table.dialect.skip_footer
            )
            return _reading(OpenSpan(table.begin, stream=stored), self._read(text, 0, None))
        rest = self._content.pieces(origin + len(data), end + self._lookahead, table.end)
        start = 0 if proven else None
        while start is None:
            size = min(end - origin, len(data)) - 1
            if (start := self._first_start(data, size, final=origin + len(data) == table.end)) is None:
                if origin + size + 1 == end:
                    return None
                origin, data = origin + size, data[size:] + next(rest)
        span = OpenSpan(origin + start, table.other_checksum)
        return _reading(span, self._read(joined([data], rest), start, end - origin))


def _reading(span: OpenSpan, pieces: Pieces) -> OpenSpan:
    """Give a span its records, which get their offsets and are tallied as they are read."""

    def placed() -> Iterator[Records]:
        for records, data in pieces:
            records.start = span.tally.stop
            span.tally.add(data)
            yield records
            del records, data  # or two long records would be in memory at once

    span.records = placed()
    return span


def unproven(chain: SpanChain) -> str | None:
    """Say where the spans fail to tile the source, or that their bytes do not have the store's checksum."""
    file = chain.table.file
    if gap := chain.first_break():
        how = "leave a gap" if gap[0] < gap[1] else "overlap"
        return f"the ranges of {file.uri} {how} between bytes {min(gap)} and {max(gap)}"
    shares = chain.table.outer_share ^ int(np.bitwise_xor.reduce(chain.spans["share"]))
    crc32c, copy = _checksum_of_spans(chain), chain.table.unpacked
    if not (crc32c == copy.crc32c if copy else has_checksum(file, crc32c, shares)):
        return f"the bytes that were read from {file.uri} do not have its checksum"
    return None


def checksum(chain: SpanChain) -> int:
    """Give the checksum of the stored file."""
    copy = chain.table.unpacked
    return copy.stored_crc32c if copy else _checksum_of_spans(chain)


def _checksum_of_spans(chain: SpanChain) -> int:
    """Combine the checksums of the bytes before the first span, of the spans, and of the bytes after."""
    table, spans, (begin, end) = chain.table, chain.spans, chain.extent()
    crcs = np.concatenate([[table.head_crc32c], spans["crc32c"], [table.foot_crc32c]])
    return combine(crcs, np.concatenate([[begin], spans["stop"] - spans["start"], [table.bytes - end]]))

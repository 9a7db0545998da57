"""The `blocks` layout: `block_rows` rows per Example, as raw tensors. See docs/internals/shard-format.md.

Blocks are themselves `Rows`, one to a block, whose cells are bytes and lists of bytes. So the Example
encoder and decoder write and read them, and what is left to do is to transpose.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from shardmill.errors import DataError, FormatError
from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rows.buffer import roomy
from shardmill.rows.rows import Rows
from shardmill.rows.slices import LONGEST, length_of
from shardmill.rows.types import element_of
from shardmill.shards.layouts import BLOCKS_LAYOUT, Codec
from shardmill.shards.sizes import raw_sizes, runs
from shardmill.shards.tfrecord.decode import decode
from shardmill.shards.tfrecord.encode import encode, record_sizes
from shardmill.shards.tfrecord.features import Features
from shardmill.shards.tfrecord.framing import record_bounds, unframe, whole_tfrecords
from shardmill.shards.transpose import ROW_COUNT, Packer, Places, Unpacker, Vector
from shardmill.spec.columns import Column, is_list
from shardmill.spec.layouts import LENGTH_TYPE, LENGTHS, MISSING, ROWS, VALUES

_BYTES_AT_ONCE = 2**20  # so that transposing stays within the processor's caches
_CELLS_AT_ONCE = 2**17  # that are decoded: about 1 MiB as rows
_COUNTED_AT_ONCE = 256  # blocks: enough to hide the Python around each call
_LEAST_SHARE_DECODED = 16
"""Every feature of a block is located, so asking for few columns counts as asking for one in this many."""
_LARGEST_RUN = LONGEST // 2
"""A record must fit in a slice, with room to spare for what raw sizes leave out."""


class BlockRecords(Codec):
    """What the codecs of plain and of packed blocks share: a record is an Example of many rows."""

    layout = BLOCKS_LAYOUT
    _features: Features

    def __init__(self, columns: Sequence[Column], block_rows: int) -> None:
        self._types, self.record_rows = [column.type for column in columns], block_rows

    def sizes(self, rows: Rows) -> Ints:
        return raw_sizes(rows)

    def encode(self, rows: Rows, order: Ints, sizes: Ints) -> Bytes:
        pieces = self._pieces(rows, order, sizes)
        out = next(pieces, np.empty(0, np.uint8))  # a lone piece can be huge, and is not copied
        end, expected = len(out), int(sizes[order].sum())
        for piece in pieces:
            out = roomy(out, end, max(end + len(piece), expected))
            out[end : end + len(piece)], end = piece, end + len(piece)
        return as_bytes(out[:end].data.toreadonly())

    def record_bounds(self, data: Bytes) -> Ints:
        return record_bounds(data)

    def whole_records(self, pieces: Iterable[bytes]) -> Iterator[Bytes]:
        return whole_tfrecords(pieces)

    @abstractmethod
    def _pieces(self, rows: Rows, order: Ints, sizes: Ints) -> Iterator[Bytes]:
        """Encode the rows numbered in `order`, a few records at a time."""

    def _records(self, blocks: Rows) -> Bytes:
        return encode(self._features, blocks, np.arange(len(blocks)), record_sizes(self._features, blocks))


def check_block_size(rows: int, raw_size: int) -> None:
    """Refuse rows that are too large to be one block."""
    if raw_size > _LARGEST_RUN:
        raise DataError(
            f"{rows:,} rows take over 512 MiB. Lower output.block_rows, or use "
            "output.layout rows for such data."
        )


class BlockCodec(BlockRecords):
    """The `Codec` of plain blocks."""

    def __init__(
        self, columns: Sequence[Column], vectors: Mapping[str, Sequence[str]], block_rows: int
    ) -> None:
        super().__init__(columns, block_rows)
        position = {column.name: place for place, column in enumerate(columns)}
        features = {ROWS: "int64"}
        self._vectors: list[Vector] = []
        for name, members in vectors.items():
            places = np.array([position[member] for member in members])
            element = element_of(self._types[places[0]])
            self._vectors.append(Vector(places, element, len(features), len(features) + 1))
            features |= {VALUES + name: "string", MISSING + name: "string"}
        packed = {position[member] for members in vectors.values() for member in members}
        loose = defaultdict(list)
        for place, column in enumerate(columns):
            if place not in packed:
                first = len(features)
                loose[column.type].append((place, first, first + 1, first + 2))  # the fields of `Places`
                textual = element_of(column.type).is_text
                features[VALUES + column.name] = "list<string>" if textual else "string"
                features[MISSING + column.name] = "string"
                if is_list(column.type):
                    features[LENGTHS + column.name] = "string"
        self._loose = {type_: Places(*np.array(lines).T) for type_, lines in loose.items()}
        """The columns that are in no vector, by type."""
        self._features = Features(list(features), list(features.values()))
        self._per_row = self._sizes_per_row()

    def _sizes_per_row(self) -> dict[int, int]:
        """Find features with a fixed size per row, by which a block's stated rows are checked.

        They are every vector's, and one column's of each type, since the columns of a type are packed
        together. The size is in bytes, or for text in elements.
        """
        sizes = {one.values: np.dtype(one.element.raw).itemsize * len(one.columns) for one in self._vectors}
        for type_, places in self._loose.items():
            if is_list(type_):
                sizes[int(places.lengths[0])] = np.dtype(LENGTH_TYPE).itemsize
            else:
                sizes[int(places.values[0])] = element_of(type_).raw_size or 1
        return sizes

    def _pieces(self, rows: Rows, order: Ints, sizes: Ints) -> Iterator[Bytes]:
        for run in runs(order, sizes, _BYTES_AT_ONCE, self.record_rows):
            check_block_size(self.record_rows, int(sizes[run].sum()))
            whole = len(run) - len(run) % self.record_rows
            for numbers in (run[:whole].reshape(-1, self.record_rows), run[None, whole:]):
                if numbers.size:
                    yield self._records(self._pack(rows, numbers))

    def count(self, data: Bytes, bounds: Ints) -> int:
        records, total = unframe(data), 0
        features, per_row = [ROW_COUNT, *self._per_row], np.array(list(self._per_row.values()))
        for at in range(0, len(records), _COUNTED_AT_ONCE):
            blocks = decode(self._features, data, records[at : at + _COUNTED_AT_ONCE], features)
            stated, held = blocks.values[:, :1], length_of(blocks.values[:, 1:])
            if (blocks.present[:, 1:] & (held != stated * per_row)).any():
                raise FormatError("a block does not hold the rows that it states")
            total += int(stated.sum())
        return total

    def decode(self, data: Bytes, columns: Sequence[int]) -> Iterator[Rows]:
        records = unframe(data)
        width = max(len(columns), len(self._types) // _LEAST_SHARE_DECODED, 1)
        step = max(1, _CELLS_AT_ONCE // (self.record_rows * width))
        targets = np.full(len(self._types), -1)
        targets[list(columns)] = np.arange(len(columns))
        for first in range(0, len(records), step):
            blocks = decode(
                self._features, data, records[first : first + step], range(len(self._features.types))
            )
            counts = blocks.values[:, ROW_COUNT]
            if not ((counts > 0) & (counts <= self.record_rows)).all():
                raise FormatError("a record is not a block")
            for alike in np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(counts)) + 1):
                yield self._unpack(blocks.take(alike), columns, targets)

    def _pack(self, rows: Rows, numbers: Ints) -> Rows:
        """Make one block of each line of row numbers."""
        packer = Packer(rows, numbers, self._features.types)
        for vector in self._vectors:
            packer.vector(vector)
        for type_, places in self._loose.items():
            packer.columns(type_, places)
        return packer.blocks()

    def _unpack(self, blocks: Rows, columns: Sequence[int], targets: Ints) -> Rows:
        """Make rows of blocks of equal length. `targets` has each column's place in them, or -1."""
        unpacker = Unpacker(blocks, tuple(self._types[column] for column in columns))
        for vector in self._vectors:
            if (targets[vector.columns] >= 0).any():
                unpacker.vector(vector._replace(columns=targets[vector.columns]))
        for type_, places in self._loose.items():
            wanted = targets[places.columns] >= 0
            if wanted.any():
                own = Places(*(field[wanted] for field in places))
                unpacker.columns(type_, own._replace(columns=targets[own.columns]))
        return unpacker.rows()

"""The `rows` layout: one `tf.train.Example` per row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from shardmill.kernels import Bytes, Ints
from shardmill.rows.recycler import Recycler
from shardmill.rows.rows import Rows
from shardmill.shards.layouts import ROWS_LAYOUT, Codec
from shardmill.shards.tfrecord.decode import decode
from shardmill.shards.tfrecord.encode import encode, record_sizes
from shardmill.shards.tfrecord.features import Features
from shardmill.shards.tfrecord.framing import record_bounds, unframe, whole_tfrecords
from shardmill.spec.columns import Column

_CELLS_AT_ONCE = 2**18
"""The cells that are decoded in one call: about 2 MiB as rows."""


class ExampleCodec(Codec):
    """The `Codec` of the `rows` layout."""

    layout = ROWS_LAYOUT

    def __init__(
        self, columns: Sequence[Column], vectors: Mapping[str, Sequence[str]], _block_rows: int
    ) -> None:
        self._features = Features([c.name for c in columns], [c.type for c in columns], vectors)
        self._memory = Recycler()

    def sizes(self, rows: Rows) -> Ints:
        return record_sizes(self._features, rows)

    def encode(self, rows: Rows, order: Ints, sizes: Ints) -> Bytes:
        return encode(self._features, rows, order, sizes, self._memory.lend)

    def record_bounds(self, data: Bytes) -> Ints:
        return record_bounds(data)

    def whole_records(self, pieces: Iterable[bytes]) -> Iterator[Bytes]:
        return whole_tfrecords(pieces)

    def decode(self, data: Bytes, columns: Sequence[int]) -> Iterator[Rows]:
        records = unframe(data)
        step = max(1, _CELLS_AT_ONCE // max(1, len(columns)))
        for first in range(0, len(records), step):
            yield decode(self._features, data, records[first : first + step], columns)

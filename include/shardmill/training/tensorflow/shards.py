"""A piece of a shard as a `tf.data.Dataset` of cells."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import tensorflow as tf

from shardmill.documents.base import File
from shardmill.documents.manifest import Shard
from shardmill.shards.compression import compressor_named
from shardmill.training.epochs import is_sparse
from shardmill.training.files import Files
from shardmill.training.selection import Selection
from shardmill.training.shares import Share, ceil_div
from shardmill.training.tensorflow.bundles import Bundle, Cells, take
from shardmill.training.tensorflow.parsers import Parser, parser_for
from shardmill.training.tensorflow.python_calls import call_python, is_exiting
from shardmill.training.tensorflow.raw_ops import Data, Tensor, mapped, numbered, rebatched
from shardmill.training.tensorflow.sparse import squeezed

_MOST_ROWS_PARSED = 2048  # at one time, so that even a single shard keeps several cores busy
_MOST_SPARSE_CELLS_PARSED = 2**19  # at one time in each open shard, since all exist until they are squeezed
# Never read: it gives a share without rows the ops from which its empty dataset gets its types.
_NO_SHARD = Shard(path="none", bytes=0, crc32c=0, split="", rows=0, sources={})


class Shards:
    """Reads a share's shards, by their place in its `pieces`."""

    def __init__(self, files: Files, selection: Selection, share: Share, bundles: list[Bundle]) -> None:
        shards = [piece.shard for piece in share.pieces] or [_NO_SHARD]
        self._compression = compressor_named(selection.manifest.compression).tensorflow_name
        self.sparse = is_sparse(selection.manifest, len(selection.columns))
        """Whether the cells that `read` gives are squeezed."""
        self._bundles, self._rows_at_once = bundles, _MOST_ROWS_PARSED
        if self.sparse:
            self._rows_at_once = min(
                ceil_div(_MOST_SPARSE_CELLS_PARSED, len(selection.columns)), _MOST_ROWS_PARSED
            )
        self._path = _locator(files, shards)
        traits = [(shard.header, shard.multiline) for shard in shards]  # shards that agree share a parser
        samples = dict(zip(traits, shards, strict=True))
        self._parsers = [parser_for(files, selection, bundles, shard) for shard in samples.values()]
        numbers = {trait: number for number, trait in enumerate(samples)}
        self._parser_of = tf.constant([numbers[trait] for trait in traits])
        wanted = [share.wanted(shard) or [] for shard in shards]
        self._mixed = any(wanted)
        self._wanted = tf.constant([bytes(flags) for flags in wanted])
        self._wanted_rows = tf.constant([share.wanted_rows(shard) for shard in shards], tf.int64)
        self._origins = _locator(files, [shard.origins or shard for shard in shards])

    def read(self, piece: tuple[Tensor, ...]) -> Data:
        """Read a piece in chunks."""
        shard, start, stop, chunk = piece
        kept = None
        if self._mixed:
            whole = (tf.constant([True]), start, stop)
            some = partial(self._some_sources, shard, start, stop)
            kept, start, stop = tf.cond(self._wanted[shard] == "", lambda: whole, some)
        span = partial(self._span, self._path(shard), start, stop, kept, chunk)
        if len(self._parsers) == 1:
            return rebatched(span(self._parsers[0]), chunk)
        # -1 takes all of the shard's own parser's rows. Taking none of the others opens nothing.
        counts = -tf.one_hot(self._parser_of[shard], len(self._parsers), dtype=tf.int64)
        spans = [span(parser).take(counts[place]) for place, parser in enumerate(self._parsers)]
        return rebatched(reduce(tf.data.Dataset.concatenate, spans), chunk)

    def _some_sources(self, shard: Tensor, start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Find which of a compacted shard's rows are wanted, and where among all its rows a piece lies."""
        path = self._origins(shard)
        origins = tf.io.decode_raw(tf.io.read_file(path), tf.int32)
        kept = tf.gather(tf.io.decode_raw(self._wanted[shard], tf.uint8) > 0, origins)
        places = tf.where(kept)[:, 0]
        # TensorFlow has no op for the file's checksum, so its count of rows is compared with the manifest's.
        as_listed = tf.size(places, tf.int64) == self._wanted_rows[shard]
        with tf.control_dependencies([tf.debugging.Assert(as_listed, [path + " is damaged."])]):
            return kept, places[start], places[stop - 1] + 1

    def _span(
        self, path: Tensor, start: Tensor, stop: Tensor, kept: Tensor, chunk: Tensor, parser: Parser
    ) -> Data:
        """Read the rows from `start` up to `stop` that are `kept`, of the records that hold them."""
        size = parser.record_rows
        first = start // size
        count = ceil_div(stop, size) - first
        at_once = ceil_div(tf.minimum(chunk, self._rows_at_once), size)

        def parse(batch: tuple[Tensor, Tensor]) -> Cells:
            number, records = batch
            base = (first + number * at_once) * size
            rows = tf.range(tf.maximum(start, base), tf.minimum(stop, base + at_once * size))
            if kept is not None:  # a single flag stands for all rows
                rows = rows[tf.gather(kept, tf.minimum(rows, tf.size(kept, tf.int64) - 1))]
            cells = parser.parse(records)
            return take(squeezed(self._bundles, cells) if self.sparse else cells, rows - base)

        records = parser.records(path, self._compression).skip(first).take(count).batch(at_once)
        # A shard that ends early must be an error, here or in `take`, and never just fewer rows.
        records = records.apply(tf.data.experimental.assert_cardinality(ceil_div(count, at_once)))
        return mapped(numbered(records, 0), parse)


def _locator(files: Files, stored: Sequence[File]) -> Callable[[Tensor], Tensor]:
    """Make a function from a file's place to its path. Only a cache or a checksum makes it call Python."""
    if not any(map(files.prepares, stored)):
        return partial(tf.gather, tf.constant([files.locate(file) for file in stored]))

    def fetch(place: int) -> bytes:
        if is_exiting():
            return b""  # which cannot be opened, so prefetching stops
        return files.locate(stored[place]).encode()

    calls: list[Tensor] = []  # TensorFlow forgets `fetch` once nothing refers to the graphs that call it

    def path(place: Tensor) -> Tensor:
        calls.append(call_python(fetch, [place], tf.string))
        return tf.reshape(calls[-1], [])

    return path

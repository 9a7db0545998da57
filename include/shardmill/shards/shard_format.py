"""A shard as it is stored: a layout's bytes, perhaps compressed, with a checksum."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import google_crc32c

from shardmill.documents import File, checked_pieces
from shardmill.errors import FormatError, ProofError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.recipe import Recipe
from shardmill.kernels import Bytes, Ints, as_bytes
from shardmill.rows.rows import Rows
from shardmill.shards.compression import gunzipped, gzipped
from shardmill.shards.index import READ_WHOLE, marks_of
from shardmill.shards.layouts import Codec, codec_for
from shardmill.shards.packed.records import column_index

READ_AT_ONCE = 4 * 2**20
"""The stored bytes that are decoded together. As rows they can take eight times as much."""


class ShardFormat:
    """Writes and reads the shards of one dataset. Make it with `of`."""

    def __init__(self, codec: Codec, compression: str) -> None:
        self.codec, self._is_gzip, self._is_packed = codec, compression == "gzip", compression == "packed"

    @classmethod
    def of(cls, dataset: Manifest | Recipe) -> Self:
        """Make the format of a version's shards, or of those that a build will write."""
        output = dataset.output if isinstance(dataset, Recipe) else dataset
        codec = codec_for(
            output.layout, dataset.columns, dataset.vectors, output.block_rows, output.compression
        )
        return cls(codec, output.compression)

    def write(
        self, rows: Rows, order: Ints, sizes: Ints, **named: Any
    ) -> tuple[Shard, dict[str, memoryview]]:
        """Encode the rows numbered in `order`, and `seal` them."""
        data = self.codec.encode(rows, order, sizes)
        return self.seal(data, len(order), int(sizes[order].sum()), **named)[:2]

    def seal(
        self,
        data: Bytes,
        count: int,
        raw_size: int,
        *,
        name: str,
        split: str,
        sources: dict[str, int],
        sample: bool = False,
    ) -> tuple[Shard, dict[str, memoryview], bytes]:
        """Make a shard of encoded rows. Also gives the bytes to store by path, and its index, stored or not.

        Every shard is made here, so this is where its rows are counted in the encoded bytes.
        """
        try:
            index, crc32c, needs_index = self._proven_index(data, count)
            traits, suffix = self.codec.traits(data), self.codec.layout.suffix
            if self._is_packed:
                traits["plain_bytes"] = raw_size
            if self._is_gzip:
                traits["plain_bytes"], data = len(data), as_bytes(gzipped(data.data, crc32c))
                crc32c, suffix = google_crc32c.value(data), f"{suffix}.gz"
        except FormatError as error:
            raise ProofError(
                f"Nothing was published: a new shard cannot be read back ({error}). If it happens again, "
                "report it as a bug in shardmill."
            ) from None
        # A sample's path has no split in it, so that no glob for a split's shards finds its rows twice.
        stem = f"samples/{name}-sample" if sample else f"shards/{name}-{split}"
        path = f"{stem}-{crc32c:08x}{suffix}"
        stored, files = {"path": path, "bytes": len(data), "crc32c": crc32c} | traits, {path: data.data}
        if needs_index:
            checksum = google_crc32c.value(index)
            file = File(path=f"indexes/{name}-{checksum:08x}.idx", bytes=len(index), crc32c=checksum)
            stored["index"], files[file.path] = file, memoryview(index)
        return Shard(split=split, rows=count, sources=sources, **stored), files, index

    def index(self, shard: Shard, stored: Iterable[bytes]) -> bytes:
        """Work out the index of a shard whose bytes come in pieces, and check the shard on the way."""
        with naming(shard):
            runs = self._runs(shard, stored)
            if self._is_packed:
                index, rows, _ = column_index(runs)
                if rows != shard.rows:
                    raise FormatError(f"it does not hold {shard.rows:,} rows")
                return index
            bounded = ((run, self.codec.record_bounds(run)) for run in runs)
            return marks_of(self.codec, shard.rows, shard.plain_bytes or shard.bytes, bounded).tobytes()

    def read(
        self, shard: Shard, stored: Iterable[bytes], columns: Sequence[int], stop: int | None = None
    ) -> Iterator[Rows]:
        """Read some columns of a shard whose bytes come in pieces, up to the row `stop`.

        A TFRecord is checked before its rows are given, and the whole shard if it is read to its end.
        Damage raises a `FormatError` that names it.
        """
        stop = shard.rows if stop is None else stop
        with naming(shard):
            at = 0
            for data in self._runs(shard, stored):
                for rows in self.codec.decode(data, columns):
                    if at + len(rows) > shard.rows:
                        raise FormatError(f"it holds more than {shard.rows:,} rows")
                    if len(rows) and at < stop:
                        yield rows.take(slice(0, stop - at))
                    at += len(rows)
                    if stop <= at and stop < shard.rows:
                        return
            if at != shard.rows:
                raise FormatError(f"it holds {at:,} rows, not {shard.rows:,}")

    def _runs(self, shard: Shard, stored: Iterable[bytes]) -> Iterator[Bytes]:
        """Check and unpack a shard's pieces, and cut them into runs of whole records."""
        pieces = checked_pieces(shard, stored, "its size or checksum is not the manifest's")
        return self.codec.whole_records(gunzipped(pieces) if self._is_gzip else pieces)

    def _proven_index(self, data: Bytes, expected: int) -> tuple[bytes, int, bool]:
        """Index a new shard from its bytes, and check that they hold as many rows as were encoded.

        Also gives its checksum, and whether a reader needs the index.
        """
        bounds = self.codec.record_bounds(data)
        if bounds[-1:].tolist() != [len(data)]:
            raise FormatError("its last record is cut short")
        if self._is_packed:
            index, count, crc32c = column_index([data])
        else:
            count = self.codec.count(data, bounds)
        if count != expected:
            raise FormatError(f"{expected:,} rows were encoded as a shard that holds {count:,}")
        if self._is_packed:
            return index, crc32c, len(data) > READ_WHOLE
        marks = marks_of(self.codec, count, len(data), [(data, bounds)])
        return marks.tobytes(), int(marks["crc32c"][-1]), len(marks) > 2  # or they are only its two ends


@contextmanager
def naming(shard: Shard) -> Iterator[None]:
    """Add the shard's path to any report of damage."""
    try:
        yield
    except FormatError as error:
        raise damaged(shard, error) from None


def damaged(shard: Shard, fault: object) -> FormatError:
    """Make the error that names a damaged shard. It costs less than `naming` does around a small read."""
    return FormatError(f"The shard {shard.path} is damaged: {fault}.")

"""A shard as it is stored: a layout's bytes, perhaps compressed, with a checksum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import google_crc32c
from isal import igzip

from shardmill.compiled import Bytes, Ints, as_bytes
from shardmill.errors import FormatError
from shardmill.formats.manifest import Shard
from shardmill.formats.spec import Compression
from shardmill.records.layouts import Codec
from shardmill.table.rows import Rows


@dataclass(frozen=True)
class ShardFormat:
    codec: Codec
    compression: Compression

    def write(
        self, rows: Rows, order: Ints, sizes: Ints, *, name: str, split: str, sources: dict[str, int]
    ) -> tuple[Shard, Bytes]:
        """A shard of the rows numbered in `order`, and the bytes to store under its path."""
        data, suffix = self.codec.encode(rows, order, sizes), self.codec.suffix
        count = self.codec.count(data)
        if self.compression == "gzip":
            data, suffix = as_bytes(igzip.compress(data.data, compresslevel=1, mtime=0)), f"{suffix}.gz"
        crc32c = google_crc32c.value(data)
        path = f"shards/{name}-{split}-{crc32c:08x}{suffix}"
        return Shard(
            path=path, bytes=len(data), crc32c=crc32c, split=split, rows=count, sources=sources
        ), data

    def read(self, shard: Shard, data: bytes, columns: Sequence[int]) -> Iterator[Rows]:
        """The given columns of a shard's stored bytes. Damage raises a `FormatError` that names it."""
        try:
            if (len(data), google_crc32c.value(data)) != (shard.bytes, shard.crc32c):
                raise FormatError("its size or checksum is not the manifest's")
            count = 0
            plain = igzip.decompress(data) if self.compression == "gzip" else data
            for rows in self.codec.decode(as_bytes(plain), columns):
                count += len(rows)
                yield rows
            if count != shard.rows:
                raise FormatError(f"it holds {count:,} rows, not {shard.rows:,}")
        except FormatError as error:
            raise FormatError(f"The shard {shard.path} is damaged: {error}.") from None

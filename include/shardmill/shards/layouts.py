"""The one table of layouts: the ways to store rows in a shard. docs/internals/shard-format.md specifies each.

Importing this loads no kernel. A layout's codec, and so its kernels, are loaded when it is first used.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shardmill.rows.types import ElementType, Encoding
from shardmill.spec.columns import Column
from shardmill.spec.layouts import BLOCK_ROWS

if TYPE_CHECKING:
    from shardmill.kernels import Bytes, Ints
    from shardmill.rows.rows import Rows


@dataclass(frozen=True, kw_only=True)
class ShardLayout:
    """What can be known of a layout without loading its code."""

    name: str
    codec: str
    """Its `Codec`, as `module:class`. It is called with the columns, the vectors and `block_rows`."""
    suffix: str
    checks_records: bool
    """Whether each record has a checksum. If not, readers check a whole shard before they give a row."""
    in_blocks: bool = False
    """Whether a record holds `block_rows` rows and not one."""
    least_element_bytes: Callable[[ElementType], int]
    """Gives a lower bound on the bytes that one element of a list takes in a shard."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """How the names of its shards can end, plain or compressed."""
        return self.suffix, self.suffix + ".gz"


class Codec(ABC):
    """One layout for one set of columns. It knows nothing of compression."""

    layout: ShardLayout
    record_rows = 1
    """The rows in every record but a shard's last."""

    @abstractmethod
    def sizes(self, rows: "Rows") -> "Ints":
        """Estimate how many bytes each row takes in a shard."""

    @abstractmethod
    def encode(self, rows: "Rows", order: "Ints", sizes: "Ints") -> "Bytes":
        """Make a shard of the rows numbered in `order`. `sizes` is what `sizes` gave for all the rows."""

    @abstractmethod
    def record_bounds(self, data: "Bytes") -> "Ints":
        """Find where each record of rows starts in a shard, and then where the last one ends."""

    @abstractmethod
    def whole_records(self, pieces: Iterable[bytes]) -> Iterator["Bytes"]:
        """Cut a shard's pieces again, so that each holds whole records and is like a small shard."""

    @abstractmethod
    def decode(self, data: "Bytes", columns: Sequence[int]) -> Iterator["Rows"]:
        """Read the given columns of a shard, some rows at a time. Damage raises `FormatError`."""

    def count(self, data: "Bytes", bounds: "Ints") -> int:
        """Count the rows in a new shard, from its bytes and their `record_bounds`."""
        return len(bounds) - 1

    def traits(self, data: "Bytes") -> dict[str, Any]:
        """Find what the manifest records of a shard in this layout alone, as fields of `Shard`."""
        return {}


def _least_raw_bytes(element: ElementType) -> int:
    return element.raw_size or 2  # an empty text takes a tag and a length


ROWS_LAYOUT = ShardLayout(
    name="rows",
    codec="shardmill.shards.rows_layout:ExampleCodec",
    suffix=".tfrecord",
    checks_records=True,
    # A small varint takes one byte.
    least_element_bytes=lambda element: 1 if element.encoding is Encoding.INT else _least_raw_bytes(element),
)
BLOCKS_LAYOUT = ShardLayout(
    name="blocks",
    codec="shardmill.shards.blocks_layout:BlockCodec",
    suffix=".tfrecord",
    checks_records=True,
    in_blocks=True,
    least_element_bytes=_least_raw_bytes,
)
CSV_LAYOUT = ShardLayout(
    name="csv",
    codec="shardmill.shards.csv_layout:CsvCodec",
    suffix=".csv",
    checks_records=False,
    least_element_bytes=lambda _element: 2,  # a character and a comma
)
LAYOUTS = {layout.name: layout for layout in (ROWS_LAYOUT, BLOCKS_LAYOUT, CSV_LAYOUT)}
_PACKED_CODEC = "shardmill.shards.packed.codec:PackedCodec"

SHARD_SUFFIXES = frozenset(suffix for layout in LAYOUTS.values() for suffix in layout.suffixes)
"""How the name of any shard ends, such as `.tfrecord.gz`."""


def codec_for(
    name: str,
    columns: Sequence[Column],
    vectors: Mapping[str, Sequence[str]],
    block_rows: int = BLOCK_ROWS,
    compression: str = "none",
) -> Codec:
    """Load a layout's codec, for these columns and vectors."""
    kind = _PACKED_CODEC if compression == "packed" else LAYOUTS[name].codec
    codec: Codec = resolve_name(kind)(columns, vectors, block_rows)
    return codec

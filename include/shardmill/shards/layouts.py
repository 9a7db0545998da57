"""The one table of layouts: the ways to store rows in a shard. docs/internals/shard-format.md specifies each.

Importing this loads no kernel. A layout's codec, and so its kernels, are loaded when it is first used.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from shardmill.rows.types import ElementType, Encoding
from shardmill.shards.compression import COMPRESSORS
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
    holds_vectors: bool
    in_blocks: bool = False
    """Whether a record holds `block_rows` rows and not one."""
    least_element_bytes: Callable[[ElementType], int]
    """Gives a lower bound on the bytes that one element of a list takes in a shard."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """How the names of its shards can end, with each compression."""
        return tuple(dict.fromkeys(self.suffix + one.suffix for one in COMPRESSORS.values()))


class Codec(Protocol):
    """One layout for one set of columns. It knows nothing of compression."""

    layout: ShardLayout

    @property
    def record_rows(self) -> int:
        """The rows in every record but a shard's last."""

    def sizes(self, rows: "Rows") -> "Ints":
        """Estimate how many bytes each row takes in a shard."""

    def encode(self, rows: "Rows", order: "Ints", sizes: "Ints") -> "Bytes":
        """Make a shard of the rows numbered in `order`. `sizes` is what `sizes` gave for all the rows."""

    def count(self, data: "Bytes") -> int:
        """Count the rows in what `encode` made, from its bytes."""

    def record_bounds(self, data: "Bytes") -> "Ints":
        """Find where each record of rows starts in a shard, and then where the last one ends."""

    def traits(self, data: "Bytes") -> dict[str, Any]:
        """Find what the manifest records of a shard in this layout alone, as fields of `Shard`."""

    def whole_records(self, pieces: Iterable[bytes]) -> Iterator["Bytes"]:
        """Cut a shard's pieces again, so that each holds whole records and is like a small shard."""

    def decode(self, data: "Bytes", columns: Sequence[int]) -> Iterator["Rows"]:
        """Read the given columns of a shard, some rows at a time. Damage raises `FormatError`."""


def _least_raw_bytes(element: ElementType) -> int:
    return element.raw_size or 2  # an empty text takes a tag and a length


ROWS_LAYOUT = ShardLayout(
    name="rows",
    codec="shardmill.shards.rows_layout:ExampleCodec",
    suffix=".tfrecord",
    checks_records=True,
    holds_vectors=True,
    # A small varint takes one byte.
    least_element_bytes=lambda element: 1 if element.encoding is Encoding.INT else _least_raw_bytes(element),
)
BLOCKS_LAYOUT = ShardLayout(
    name="blocks",
    codec="shardmill.shards.blocks_layout:BlockCodec",
    suffix=".tfrecord",
    checks_records=True,
    holds_vectors=True,
    in_blocks=True,
    least_element_bytes=_least_raw_bytes,
)
CSV_LAYOUT = ShardLayout(
    name="csv",
    codec="shardmill.shards.csv_layout:CsvCodec",
    suffix=".csv",
    checks_records=False,
    holds_vectors=False,
    least_element_bytes=lambda _element: 2,  # a character and a comma
)
LAYOUTS = {layout.name: layout for layout in (ROWS_LAYOUT, BLOCKS_LAYOUT, CSV_LAYOUT)}
_PACKED_CODEC = "shardmill.shards.packed.codec:PackedCodec"

SHARD_SUFFIXES = frozenset(suffix for layout in LAYOUTS.values() for suffix in layout.suffixes)
"""How the name of any shard ends, such as `.tfrecord.gz`."""


def layout_named(name: str) -> ShardLayout:
    """Look up a layout. An unknown one raises `LookupError`."""
    if name not in LAYOUTS:
        raise LookupError(f"There is no layout {name!r}. The layouts are {', '.join(LAYOUTS)}.")
    return LAYOUTS[name]


def codec_for(
    name: str,
    columns: Sequence[Column],
    vectors: Mapping[str, Sequence[str]],
    block_rows: int = BLOCK_ROWS,
    compression: str = "none",
) -> Codec:
    """Load a layout's codec, for these columns and vectors."""
    layout = layout_named(name)
    if vectors and not layout.holds_vectors:
        raise ValueError(f"The {name} layout cannot hold vectors.")
    kind = _PACKED_CODEC if compression == "packed" else layout.codec
    codec: Codec = resolve_name(kind)(columns, vectors, block_rows)
    return codec

"""What writers and readers of the `blocks` and `csv` layouts agree on. See docs/internals/shard-format.md."""

import csv
import io
from collections.abc import Iterable

VECTOR_LAYOUTS = ("rows", "blocks")
"""The layouts that can hold vectors, for checking a spec. `shards.layouts` has all else about a layout."""

BLOCK_ROWS, PACKED_BLOCK_ROWS = 256, 4096
"""The defaults for `block_rows`. All blocks but a shard's last are as long, so a reader can skip to a row."""
MOST_BLOCK_ROWS = 2**16

# The keys of a block's features. All but ROWS are followed by a name, so no column's name can collide.
# The `rows` layout also uses MISSING, for the gaps in a vector of integers.
ROWS, VALUES, MISSING, LENGTHS = "rows", "values/", "missing/", "lengths/"
PACKED_ROWS, PACKED = "packed_rows", "packed/"
"""The keys of a packed block. They differ, so that a parser of plain blocks fails and reads no zeros."""
LENGTH_TYPE, FLAG_TYPE = "<i4", "u1"
"""The NumPy dtypes in which a block stores the length of a list, and whether a value is missing."""

ELEMENT_ESCAPES = (("%", "%25"), (",", "%2C"))
EMPTY_ELEMENT = "%"
"""How the strings of a list are written between the brackets and commas of a CSV cell."""


def csv_header(names: Iterable[str]) -> bytes:
    """Write the record that a shard starts with."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(names)
    return text.getvalue().encode()


def csv_names(lines: Iterable[bytes]) -> list[str]:
    """Read the column names in the lines that a shard starts with."""
    return next(csv.reader(line.decode() for line in lines))

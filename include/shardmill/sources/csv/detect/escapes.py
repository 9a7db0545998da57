"""Recognising the backslash escapes of Postgres, MySQL, Redshift and Snowflake."""

import re
from dataclasses import dataclass
from typing import Self

from shardmill.format.sources import Dialect
from shardmill.sources.packing.streams import scanned_encoding

_WRITTEN_AFTER_A_BACKSLASH = frozenset(b"\\Nbfnrtv0Z\"'\r\n\t")
_PAIR = re.compile(rb"\\(.)", re.DOTALL)
_DOUBLED_QUOTES = rb'(?:^|%(edge)s)"(?:[^"\\\n]*+"")++[^"\n]*+"(?:$|%(edge)s)'


@dataclass(frozen=True)
class Backslashes:
    """What the backslashes in some text say about who wrote it."""

    foreign: bool = False
    """Whether one is in no sequence that a database writes, as in `C:\\data`."""
    sequences: bool = False
    """Whether there is a sequence other than the null `\\N`."""
    controls: bool = False
    """Whether one is such as `\\t`, which a writer that only escapes quotes does not write."""
    nulls: bool = False
    """Whether a whole cell is `\\N`."""
    escaped_nulls: bool = False
    """Whether a whole cell is `\\\\N`, which is Snowflake's null."""
    separators: bool = False
    """Whether one stands before a tab or a line break."""
    quotes: bool = False
    """Whether one stands before a quote."""
    doubled_quotes: bool = False
    """Whether a cell is quoted as CSV does it, with no need for a backslash."""

    @classmethod
    def of(cls, data: bytes, dialect: Dialect) -> Self:
        if b"\\" not in data and b'""' not in data:
            return cls()
        delimiter = dialect.delimiter.encode(scanned_encoding(dialect.encoding))
        following = set(b"".join(set(_PAIR.findall(data))))
        edge = rb"(?:%s|[\r\n])" % re.escape(delimiter)

        def is_a_cell(text: bytes) -> bool:
            return text in data and bool(re.search(edge + re.escape(text) + edge, b"\n%s\n" % data))

        return cls(
            foreign=not following <= _WRITTEN_AFTER_A_BACKSLASH | {delimiter[0]},
            sequences=bool(following - set(b"N")),
            controls=not following.isdisjoint(b"bfnrtv0Z"),
            nulls=is_a_cell(b"\\N"),
            escaped_nulls=is_a_cell(b"\\\\N"),
            separators=not following.isdisjoint(b"\t\r\n"),
            quotes=ord('"') in following,
            doubled_quotes=b'""' in data and bool(re.search(_DOUBLED_QUOTES % {b"edge": edge}, data)),
        )

    def show_a_database(self, dialect: Dialect, *, encloses: bool) -> bool:
        """Tell whether nothing else would have written them. `encloses` is whether most records have quotes.

        Others put `\\N` between tabs too, but they double quotes, or escape them without enclosing text.
        """
        tabs, escapes_quotes = dialect.delimiter == "\t", dialect.escape == "\\"
        others = self.doubled_quotes or (self.quotes and not encloses)
        signs = (tabs and self.nulls and not others) or (self.separators and escapes_quotes)
        return self.sequences and not self.foreign and (self.escaped_nulls or signs)

"""Recognises the backslash escapes of Postgres, MySQL, Redshift and Snowflake."""

import re

from shardmill.format.sources import Dialect
from shardmill.sources.packing.streams import scanned_encoding

_WRITTEN_AFTER_A_BACKSLASH = frozenset(b"\\Nbfnrtv0Z\"'\r\n\t")
_SNOWFLAKES_NULL = rb"\\N"
_PAIR = re.compile(rb"\\(.)", re.DOTALL)
_DOUBLED_QUOTES = rb'(?:^|%(edge)s)"(?:[^"\\\n]*+"")++[^"\n]*+"(?:$|%(edge)s)'


class Backslashes:
    """What the backslashes in some text say about who wrote it."""

    def __init__(self, data: bytes, dialect: Dialect) -> None:
        delimiter = dialect.delimiter.encode(scanned_encoding(dialect.encoding))
        following = set(b"".join(set(_PAIR.findall(data)))) if b"\\" in data else set()
        self._data, self._edge = data, rb"(?:%s|[\r\n])" % re.escape(delimiter)
        self.foreign = not following <= _WRITTEN_AFTER_A_BACKSLASH | {delimiter[0]}
        """Whether one is in no sequence that a database writes, as in `C:\\data`."""
        self.sequences = bool(following - set(b"N"))
        """Whether there is a sequence other than the null `\\N`."""
        self.controls = not following.isdisjoint(b"bfnrtv0Z")
        """Whether one is such as `\\t`, which a writer that only escapes quotes does not write."""
        self.separators = not following.isdisjoint(b"\t\r\n")
        """Whether one stands before a tab or a line break."""
        self.quotes = ord('"') in following
        """Whether one stands before a quote."""

    def has_doubled_quotes(self) -> bool:
        """Tell whether a cell is quoted as CSV does it, with no need for a backslash."""
        return b'""' in self._data and bool(re.search(_DOUBLED_QUOTES % {b"edge": self._edge}, self._data))

    def _has_cell(self, text: bytes) -> bool:
        pattern = self._edge + re.escape(text) + self._edge
        return text in self._data and bool(re.search(pattern, b"\n%s\n" % self._data))

    def show_a_database(self, dialect: Dialect, *, encloses: bool) -> bool:
        """Tell whether nothing else would have written them. `encloses` is whether most records have quotes.

        Others put `\\N` between tabs too, but they double quotes, or escape them without enclosing text.
        """
        if self.foreign or not self.sequences:
            return False
        if self._has_cell(_SNOWFLAKES_NULL) or (self.separators and dialect.escape == "\\"):
            return True
        others = self.has_doubled_quotes() or (self.quotes and not encloses)
        return dialect.delimiter == "\t" and not others and self._has_cell(rb"\N")

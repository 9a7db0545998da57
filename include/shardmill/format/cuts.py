"""Where a source's records are, and how it is cut into ranges and units."""

from shardmill.documents import Document, File, unless
from shardmill.format.recipe import Field
from shardmill.format.sources import Dialect, Packing, SourceFile, Unpacked
from shardmill.storage.checksums import OtherChecksum


class SourceTable(Document):
    """Where a source's records are, and what their cells are called."""

    file: SourceFile
    format: str = "csv"
    """Its key in the table of source formats."""
    revision: int = unless(0)
    """Which revision of that format's rules reads it."""
    dialect: Dialect
    names: tuple[str, ...]
    """One per cell of a record, as the dataset calls it."""
    blank_columns: tuple[int, ...] = unless(())
    """The places of columns that are left out for having no name and no value. A value there is a fault."""
    constants: dict[str, str] = {}
    """Columns taken from the path."""
    constants_found: bool = unless(False)
    """Whether the spec leaves them unnamed. Their numbers are then read as Spark and Arrow read them."""
    header: str = ""
    """The header's text, to notice a repeat of it among the rows."""
    paths: tuple[tuple[str, ...], ...] = unless(())
    """In a format whose values nest: the keys that lead to each of `names`, as the source spells them."""
    stated_keys: tuple[str, ...] = unless(())
    """Those of `names` that the spec adds to the sampled ones."""
    unseen_keys: tuple[int, ...] = unless(())
    """The places in `names` of the keys that no sampled line has. The spec or other files supply them."""
    ignores_other_keys: bool = unless(False)
    """Whether a key that is not among `paths` is sure to be one that the spec leaves out."""
    packing: Packing | None = None
    """With this, offsets count the unpacked text."""
    begin: int = 0
    end: int = 0
    """The records lie between these offsets. A stream's `end` is unknown."""
    row_groups: int | None = unless(None)
    """In a format that stores rows in groups: their number. `range_size` counts them; offsets, rows."""
    first_line: int = 1
    head_crc32c: int = 0
    foot_crc32c: int = 0
    """The checksums of the bytes before `begin` and after `end`."""
    outer_share: int = unless(0)
    """The share of those bytes in `other_checksum`."""
    texts: tuple[str, ...] = ()
    """Columns that the head proves to be text, so that their other cells need no examining."""
    multiline: bool = False
    """Whether a sampled record spans lines. It only informs the guess."""
    may_have_second_table: bool = unless(False)
    """Whether its rows are searched for another header. Not so where the spec states the whole layout."""
    may_have_sequences: bool = unless(False)
    """Whether nothing so far rules out that a database escaped its text, as in `\\t`."""
    thins_equal_rows_alike: bool = unless(False)
    """Whether `downsample` must go by the cells alone, as it did when format 2 published this source."""
    lookups: dict[str, File] = unless({})
    """If it is converted again: the lookup tables that it was published with, in place of the recipe's."""

    @property
    def stream(self) -> bool:
        """Whether it can only be read from its start."""
        return self.packing is not None and self.packing.unpacked is None

    @property
    def unpacked(self) -> Unpacked | None:
        return self.packing.unpacked if self.packing else None

    @property
    def bytes(self) -> int:
        """The size of what workers read: the file, or its unpacked copy."""
        return (self.unpacked or self.file).bytes

    @property
    def other_checksum(self) -> OtherChecksum | None:
        """That of what workers read. A file with an unpacked copy was proven when that was made."""
        return None if self.unpacked else self.file.other_checksum

    @property
    def available(self) -> tuple[str, ...]:
        return (*self.names, *self.constants)

    def number_style(self, field: Field) -> tuple[str, str]:
        """Give the decimal mark and the thousands separator of a field's numbers in this source."""
        if self.format != "csv":
            return ".", ""
        decimal = field.rule.decimal or self.dialect.decimal
        if field.column.name in self.constants:  # a folder's name is not written in its files' style
            return (field.rule.decimal or ".") if self.constants_found else decimal, ""
        return decimal, "" if self.dialect.thousands == decimal else self.dialect.thousands


class Cut(Document):
    """A table cut into ranges, and the ranges dealt to units. Both follow from arithmetic."""

    table: SourceTable
    range_size: int
    units: int
    interleaved: bool
    """Whether a unit's ranges are spread over the source, or next to one another."""

    @property
    def ranges(self) -> int:
        if self.table.row_groups is not None:
            return -(-self.table.row_groups // self.range_size)
        return 1 if self.table.stream else -((self.table.begin - self.table.end) // self.range_size)

    def ranges_of(self, unit: int) -> range:
        if self.interleaved:
            return range(unit, self.ranges, self.units)
        return range(-(-unit * self.ranges // self.units), -(-(unit + 1) * self.ranges // self.units))

    def unit_of(self, index: int) -> int:
        return index % self.units if self.interleaved else index * self.units // self.ranges

    def bounds(self, index: int) -> tuple[int, int]:
        begin = self.table.begin + index * self.range_size
        return begin, min(begin + self.range_size, self.table.end)

    def range_at(self, offset: int) -> int:
        return (offset - self.table.begin) // self.range_size

    def unit_bytes(self) -> int:
        return self.table.bytes // max(self.units, 1)


Starts = dict[int, int | None]
"""By range: the proven offset of its first line, or None if no line starts in it."""

"""The settings that say how a file's records are read, which a dataset and its lookups both have."""

import io
import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, model_validator

from shardmill.documents import Setting
from shardmill.spec.values import Texts

SourceFormatName = Literal["csv", "parquet", "jsonl"]
WHITESPACE = "whitespace"
"""In place of a delimiter: any run of spaces and tabs."""
LONGEST_DELIMITER = 8
"""In bytes. The scanner holds a delimiter in one integer."""


def _one_character(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    if len(text) > 1 or not text.isascii() or text in ("\r", "\n", "\0"):
        raise ValueError("must be one ASCII character other than a line break")
    return text


def _usable_delimiter(text: str) -> str:
    text = "\t" if text in ("\\t", "tab") else text
    too_long = len(text.encode()) > LONGEST_DELIMITER and text != WHITESPACE
    if too_long or not {"\r", "\n", "\0"}.isdisjoint(text):
        raise ValueError(f"must be {WHITESPACE}, or up to {LONGEST_DELIMITER} bytes with no line break")
    if text in ("\\s", "\\s+"):
        raise ValueError(f"is no pattern. For runs of spaces and tabs, write {WHITESPACE}")
    return text


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name, "replace").read()
    except (LookupError, UnicodeError):
        raise ValueError(f"{name!r} is not an encoding that Python knows") from None
    return name


def _none_is_empty(value: Any) -> Any:
    return "" if value is None or value is False or value == "none" else value


Character = Annotated[str, AfterValidator(_one_character)]
NoneIsEmpty = BeforeValidator(_none_is_empty, json_schema_input_type=str | None)


class CsvSpec(Setting):
    """How to read the text. What is left out is worked out from each source, except the encoding."""

    delimiter: Annotated[str, Field(min_length=1), AfterValidator(_usable_delimiter)] | None = None
    """One character or several, or `whitespace` for runs of spaces and tabs."""
    quote: Annotated[Character | None, NoneIsEmpty] = None
    """The quote character, or `none` where quotes are plain text."""
    escape: Annotated[Character | None, NoneIsEmpty] = None
    """The character that escapes a quote, or `none`. Doubled quotes are always understood."""
    escape_sequences: bool | None = None
    """Decode the backslash escapes of databases: `\\t`, `\\n`, an escaped line break and so on."""
    cr_ends_line: bool = True
    """With `false`, a carriage return that no line feed follows is text."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """Never guessed."""
    header: bool | None = None
    """Whether the first record holds the column names."""
    header_rows: Annotated[int, Field(ge=1, le=100)] | None = None
    """The records that hold names. A column's name is its cells that are not blank, joined with `_`."""
    units_row: bool | None = None
    """Leave out the record below the header."""
    row_names: bool = False
    """The header has no name for the first column, as R writes it."""
    names: Texts | None = None
    """Column names, in place of the header's or of `column_1` and so on. `I{1..13}` stands for 13."""
    skip_rows: NonNegativeInt | None = Field(default=None, lt=2**63)
    """Lines above the header, blank ones included."""
    skip_footer: NonNegativeInt = 0
    """Lines to leave out at the end, not counting blank ones."""
    comment: Annotated[Character, NoneIsEmpty] = ""
    """Lines that start with this character are left out."""
    trim: bool = True
    """Drop spaces around cells. Spaces inside quotes always stay."""
    pad_short_rows: bool = False
    """Read absent cells at the end of a row as missing, where they would make a bad row."""
    skip_empty_rows: bool = False
    """Leave out rows of nothing but delimiters, where they would be rows of missing values."""
    decimal: Literal[".", ","] | None = None
    thousands: Annotated[Literal[",", ".", " ", "'", "_", ""] | None, NoneIsEmpty] = None
    missing: Texts = ()
    """Markers that mean missing in every column, text columns too."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        quote = '"' if self.quote is None else self.quote
        escape = None if self.escape == quote else self.escape
        delimiter = " \t" if self.delimiter == WHITESPACE else self.delimiter or ""
        marks = [*set(delimiter), *filter(None, (quote, escape, self.comment))]
        if len(set(marks)) < len(marks):
            raise ValueError("delimiter, quote, escape and comment must differ")
        if delimiter.encode(self.encoding, "replace").decode(self.encoding) != delimiter:
            raise ValueError(f"{self.encoding} has no such delimiter")
        if self.escape_sequences and self.escape not in (None, "\\"):
            raise ValueError("escape_sequences need a backslash as the escape")
        if self.header is False and self.describes_header:
            raise ValueError("header_rows, units_row and row_names need a header")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("decimal and thousands must differ")
        return self

    @property
    def describes_header(self) -> bool:
        """Whether a setting shows that there is a header."""
        return (self.header_rows or 1) > 1 or bool(self.units_row) or self.row_names


class JsonLinesSpec(Setting):
    """How to read JSON Lines."""

    keys: Texts = ()
    """Keys that are too rare for samples to find. `a.b` is the key `b` in the object under `a`."""


class BadRows(Setting):
    """How many bad rows each source may have. With both limits, both must hold. By default, none."""

    max: NonNegativeInt | None = None
    max_fraction: float | None = Field(default=None, ge=0, le=1)

    @property
    def absolute(self) -> int | None:
        """The count past which a source is sure to fail, however many rows it has."""
        return 0 if self.max is None and not self.max_fraction else self.max

    def allowed(self, records: int) -> int:
        by_share = records if self.max_fraction is None else math.floor(self.max_fraction * records + 1e-9)
        return by_share if self.absolute is None else min(by_share, self.absolute)

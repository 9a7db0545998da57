"""Columns: their types, what a spec can say of one, and what a manifest records."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    InstanceOf,
    PlainSerializer,
    PositiveInt,
    StrictInt,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from shardmill.documents import Document, Setting, unless
from shardmill.spec.effects import AffectsInput, AffectsReading, AffectsValues, Effect, settings_with
from shardmill.spec.labels import LabelTable, checked_labels, label_type, recorded_labels
from shardmill.spec.values import Name, may_be_blank

ColumnType = Literal[
    "int32",
    "int64",
    "float32",
    "float64",
    "string",
    "bool",
    "timestamp",
    "list<int64>",
    "list<float32>",
    "list<float64>",
    "list<string>",
]
"""The names that a spec may use. `rows.types` has all else about each."""
INTEGER_TYPES = ("int32", "int64")
NUMBER_TYPES = (*INTEGER_TYPES, "float32", "float64")
DAY_FIRST, MONTH_FIRST = "day_first", "month_first"
KEEP = "keep"
BOOL_WORDS = (("false", "true"), ("False", "True"), ("FALSE", "TRUE"))

Scalar = bool | int | float | str
Int64 = Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)]
Labels = Annotated[
    SkipJsonSchema[InstanceOf[LabelTable]] | dict[str, Int64] | dict[str, str] | str | None,
    AfterValidator(checked_labels),
    PlainSerializer(recorded_labels, when_used="json"),
]
Impute = Literal["mean", "median", "zero"]

MISSING_ID, UNKNOWN_ID, FIRST_ID = range(3)
MOST_VALUES = 2**31 - FIRST_ID
"""With no more values than this, every id fits an int32."""
MOST_IDS = {"float32": 2**24, "int32": 2**31, "int64": 2**63}
"""How many ids a vector of each type can tell apart."""


class VocabularySpec(Setting):
    """Which values get an id of their own."""

    name: Name | None = unless(None)
    """Columns that give one name share its ids and its other settings. By default it is the column's name."""
    min_count: PositiveInt = 1
    """A value is admitted once it has occurred this often."""
    max_size: int = Field(default=MOST_VALUES, ge=1, le=MOST_VALUES)
    """The most values. The two ids for missing and unknown come on top."""
    splits: tuple[str, ...] = Field(default=("train",), min_length=1)
    """The splits whose rows are counted."""


def spellings_of(text: str, decimal: str) -> tuple[str, ...]:
    """Give a text, and then its other spellings if it is a whole number: pandas writes 1.0 beside a gap."""
    if found := re.fullmatch(rf"(0|-?[1-9][0-9]*)([.{decimal}]0)?", text):
        return text, found[1], f"{found[1]}.0", f"{found[1]}{decimal}0"
    return (text,)


def is_list(type_: str) -> bool:
    return type_.startswith("list<")


def element_type(type_: str) -> str:
    """Give the type of a list's elements; any other type is its own element."""
    return type_.removeprefix("list<").removesuffix(">")


def microseconds(time: datetime) -> int:
    """Convert a time to a timestamp as it is stored. A time without a zone is in UTC."""
    zoned = time if time.tzinfo else time.replace(tzinfo=UTC)
    return (zoned - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def _usable_format(text: str) -> str:
    if text not in (DAY_FIRST, MONTH_FIRST):
        try:
            datetime.strptime(datetime(2000, 1, 1, tzinfo=UTC).strftime(text), text)  # noqa: DTZ007
        except re.error:
            raise ValueError("repeats a directive") from None
        if "%" not in text:
            raise ValueError(f"must be {DAY_FIRST}, {MONTH_FIRST} or a strptime format such as %d.%m.%Y")
    return text


def _true_is_default(value: object) -> object:
    return {} if value is True else None if value is False else value


class ColumnSpec(Setting):
    """How to read one column."""

    type: AffectsValues[ColumnType | None] = None
    """A declared type is binding: a cell that does not fit it makes a bad row."""
    format: AffectsInput[Annotated[str, AfterValidator(_usable_format)] | None] = None
    """Makes the column a timestamp: `day_first`, `month_first`, or a `strptime` format."""
    missing: AffectsInput[tuple[str, ...] | None] = None
    """This column's missing markers, in place of the usual ones and of `csv.missing`."""
    decimal: AffectsInput[Literal[".", ","] | None] = None
    """This column's decimal mark, where it differs from the file's."""
    default: AffectsReading[Scalar | None] = None
    """What readers give for a missing value. The shards still record it as missing."""
    impute: AffectsReading[Impute | None] = None
    """Readers and servers give a missing number as the train split's `mean` or `median`, or as `zero`."""
    standardize: AffectsReading[bool] = False
    """Readers and servers give `(value - mean) / std`, by the train split's figures, as a float32."""
    if_missing: AffectsValues[Literal["keep", "drop", "reject"]] = "keep"
    """What becomes of a row in which this column is missing. `reject` makes it a bad row."""
    labels: AffectsValues[Labels] = None
    """A table from each cell's text to a label or an integer code, or a two-column CSV file with one."""
    other: AffectsValues[Int64 | str | None] = None
    """For a cell that `labels` lacks: `keep` reads it as it is, and anything else is its label."""
    scale: AffectsValues[Int64 | FiniteFloat] = 1
    """Numbers are stored as `value * scale + offset`."""
    offset: AffectsValues[Int64 | FiniteFloat] = 0
    length: AffectsValues[PositiveInt | None] = None
    """The number of elements in every list, which gives its batches a fixed shape."""
    pad: AffectsReading[Literal["right", "left"]] = "right"
    """The side on which readers and servers pad a short list."""
    separator: AffectsValues[str | None] = Field(default=None, min_length=1)
    """Makes the column a list, whose elements have this between them, as in `Drama|Romance`."""
    expr: AffectsValues[str | None] = None
    """A DuckDB SQL expression whose result is stored in place of the cell, which it calls `value`."""
    hash: AffectsValues[Annotated[StrictInt, Field(ge=2, lt=2**63)] | None] = None
    """Stores ids below this, as `keras.layers.Hashing(N, mask_value="")` gives them: 0 is missing."""
    vocabulary: AffectsValues[
        Annotated[VocabularySpec | None, BeforeValidator(_true_is_default, VocabularySpec | bool | None)]
    ] = None
    """Stores ids that never change: 0 is missing, 1 is unknown, and values start at 2."""

    @property
    def makes_ids(self) -> bool:
        return bool(self.hash or self.vocabulary)

    @property
    def keeps_others(self) -> bool:
        """Whether `labels` only replaces some cells, after which all are read as in any column."""
        return self.other == KEEP

    @property
    def labels_all(self) -> bool:
        """Whether every value of the column is a label."""
        return bool(self.labels) and not self.keeps_others

    @property
    def scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def fractional(self) -> bool:
        """Whether scaling can turn an integer into a fraction."""
        return any(number % 1 or abs(number) >= 2**63 for number in (self.scale, self.offset))

    @property
    def declared_type(self) -> ColumnType | None:
        """The type that the spec states, or that its other settings leave no choice about."""
        if isinstance(self.labels, Mapping) and self.labels_all:
            return label_type(self.labels)
        if self.separator and not self.type:
            return "list<string>"
        return "timestamp" if self.format else self.type

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.labels_all and (self.format or self.scaled):
            raise ValueError("labels cannot be combined with format, scale or offset")
        if self.type and self.type != self.declared_type:
            raise ValueError(f"its other settings make it {self.declared_type}, not {self.type}")
        if self.scaled and self.declared_type not in (None, *NUMBER_TYPES):
            raise ValueError("scale and offset need a number column")
        if self.fractional and self.type in INTEGER_TYPES:
            raise ValueError(f"an {self.type} column needs a whole scale and offset")
        if self.length and not is_list(self.declared_type or ""):
            raise ValueError("length needs a list type, such as list<float32>")
        if self.separator and (self.format or not is_list(self.declared_type or "")):
            raise ValueError("separator needs a list type, such as list<string>")
        if self.hash and self.vocabulary:
            raise ValueError("a column has either hash or vocabulary")
        if self.other == "" or (self.other is not None and self.labels is None):
            raise ValueError("other needs labels, and may not be empty")
        numbered = isinstance(self.labels, Mapping) and self.labels_all and self.declared_type == "int64"
        if numbered and isinstance(self.other, str):
            raise ValueError(f"its labels are integers, so other must be one too, or {KEEP}")
        return self


ColumnRules = Annotated[dict[str, ColumnSpec], may_be_blank(dict[str, ColumnSpec])]
FOR_READERS = set(settings_with(ColumnSpec, Effect.READING))
"""The settings of a column that only readers apply, and so no digest of stored values holds."""
FOR_CELLS = {
    "type",
    "format",
    "missing",
    "decimal",
    "labels",
    "other",
    "scale",
    "offset",
    "length",
    "separator",
}
"""The settings of a column that say how its cells are read."""


def for_stored_values(rules: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Take what only readers apply out of a recorded spec's `columns`."""
    return {name: {k: v for k, v in rule.items() if k not in FOR_READERS} for name, rule in rules.items()}


class Column(Document):
    """A column of a dataset."""

    name: str
    type: ColumnType
    bound: bool = True
    """False while the column has had no value: it is then all missing, and its type may still change."""
    format: str | None = None
    """How a timestamp's text is read. Later uploads are read in the same way."""
    default: Scalar | None = None
    """Already of the column's (element) type; a timestamp's is in microseconds."""
    length: int | None = None
    hash: int | None = unless(None)
    """If its values are hashed ids: how many there can be."""
    vocabulary: bool = unless(False)
    """Whether its values are ids from a vocabulary."""
    shares: str | None = unless(None)
    """The name of its vocabulary, if that is not the column's own."""
    bools: tuple[str, str] | None = unless(None)
    """Where ids or labels go by a cell's text: how false and true are spelled, whatever a source has."""

    @property
    def holds_ids(self) -> bool:
        return bool(self.hash or self.vocabulary)

    @property
    def vocabulary_name(self) -> str:
        """The name of its vocabulary, if it has one."""
        return self.shares or self.name

    @model_validator(mode="after")
    def _number_default(self) -> Self:
        """Read a float column's default as a number. JSON holds NaN and the infinities only as text."""
        if self.default in ("NaN", "Infinity", "-Infinity") and "float" in self.type:
            vars(self)["default"] = float(self.default)
        return self

    def __eq__(self, other: object) -> bool:
        """Compare as stored, so that a column whose default is NaN equals itself."""
        return isinstance(other, Column) and self.dump() == other.dump()

    def __hash__(self) -> int:
        return hash(self.dump())

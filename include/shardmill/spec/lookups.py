"""`lookups`: tables from which each row gets more columns."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from shardmill.documents import Setting
from shardmill.spec.columns import FOR_CELLS, ColumnRules
from shardmill.spec.effects import AffectsInput, AffectsValues
from shardmill.spec.parsing import BadRows, CsvSpec, JsonLinesSpec, SourceFormatName
from shardmill.spec.values import Delay, Paths, Texts


class AsOf(Setting):
    """For a table that changes with time: a row gets its key's newest entry that is not in its future."""

    time: str
    """The table's column that says from when an entry holds."""
    by: str | None = None
    """The column with a row's own time. By default, the one that is named as `time`."""
    delay: Delay = 0
    """How long an entry takes to become known: seconds, or such as `90m`, `6h` or `1d`."""
    within: Delay | None = None
    """How long an entry can be used once it is known. By default, until the next."""


class LookupSpec(Setting):
    """A table from which each row gets the columns of the one entry with its key."""

    source: AffectsInput[Annotated[Paths, Field(min_length=1)]]
    """Files, folders or globs, which together are the table."""
    key: AffectsValues[Texts] = ()
    """The table's columns that tell its entries apart."""
    by: AffectsValues[Texts | None] = None
    """The dataset's columns that hold the key, if they have other names."""
    take: AffectsValues[Annotated[Texts, Field(min_length=1)] | None] = None
    """The columns to add, each as `NAME_column`. By default, all but the key and the time."""
    as_of: AffectsValues[AsOf | None] = None
    format: AffectsInput[SourceFormatName | None] = None
    csv: AffectsInput[CsvSpec] = CsvSpec()
    jsonl: AffectsInput[JsonLinesSpec] = JsonLinesSpec()
    zip_members: AffectsInput[Texts] = ()
    columns: AffectsInput[ColumnRules] = {}
    """How the table's cells are read, by its own column names."""
    bad_rows: AffectsInput[BadRows] = BadRows()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if "" in self.source:  # as from an unset variable, which must not mean the current folder
            raise ValueError("the name of its source is empty")
        if not self.compared:
            raise ValueError("it needs a key: the table's columns that tell its entries apart")
        if len(set(self.compared)) < len(self.compared):
            raise ValueError("a column stands twice in its key and as_of.time")
        if self.by is not None and len(self.by) != len(self.key):
            raise ValueError("by must name as many columns as key")
        for name, rule in self.columns.items():
            misplaced = rule.model_fields_set - FOR_CELLS
            if misplaced := misplaced | (set() if isinstance(rule.labels, dict | None) else {"labels"}):
                raise ValueError(
                    f"columns.{name}.{min(misplaced)} belongs under the dataset's own columns, where a "
                    f"lookup called NAME adds NAME_{name}"
                )
        return self

    @property
    def compared(self) -> tuple[str, ...]:
        """The table's columns that rows are compared with: the key, and then any time."""
        return (*self.key, self.as_of.time) if self.as_of else self.key

    @property
    def inputs(self) -> tuple[str, ...]:
        """The dataset's columns that are compared with those."""
        key = self.by or self.key
        return (*key, self.as_of.by or self.as_of.time) if self.as_of else key

"""Quality gates: what a spec can demand before a version is published, and what was found."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, NonNegativeInt, model_validator

from shardmill.documents import Document, Setting, unless
from shardmill.spec.columns import Scalar, microseconds
from shardmill.spec.values import Texts

Action = Literal["block", "warn"]
Share = Annotated[float, Field(ge=0, le=1)]
UPLOAD_CHECKS = ("max_dropped", "max_unmatched", "unique")
ROW_CHECKS = ("min_rows", "max_row_change", *UPLOAD_CHECKS)
VOCABULARY_CHECKS = ("max_unknown", "max_vocabulary", "max_vocabulary_growth")
COLUMN_CHECKS = ("max_missing", "min", "max", "allowed", "max_drift", *VOCABULARY_CHECKS)
SHARE_CHECKS = ("max_missing", "max_dropped", "max_unmatched", "max_unknown")
FILE_CHECKS = ("min", "max", "allowed", "unique", "max_drift", *SHARE_CHECKS)
VERSION_CHECKS = ("min_rows", "max_row_change", "max_vocabulary", "max_vocabulary_growth")


def as_number(limit: float | datetime) -> float:
    return microseconds(limit) if isinstance(limit, datetime) else limit


class Gate(Setting):
    """Limits that a build must meet. Those on a column's values judge each upload."""

    min_rows: NonNegativeInt | None = None
    """The least rows that the version may have."""
    max_row_change: FiniteFloat | None = Field(default=None, ge=0)
    """How far the row count may move, up or down, as a share of the previous version's."""
    max_dropped: Share | None = None
    """The largest share of an upload's records that `if_missing`, `where` and `unique` may drop."""
    max_unmatched: Share | None = None
    """The largest share of an upload's rows for which a lookup may find nothing."""
    lookup: str | None = None
    """The lookup that `max_unmatched` applies to. By default, each."""
    unique: Texts | None = Field(default=None, min_length=1)
    """The columns of a key that no new row may share with an earlier row. The gate drops nothing."""
    column: str | None = None
    """The column that the limits below apply to: a name or a glob."""
    max_missing: Share | None = None
    """The largest share of rows in which the column may be missing."""
    min: int | FiniteFloat | datetime | None = None
    """The least value: a number, or a time for a timestamp column."""
    max: int | FiniteFloat | datetime | None = None
    """The greatest value."""
    allowed: tuple[Scalar, ...] | None = Field(default=None, min_length=1)
    """The only values that may occur."""
    max_drift: Share | None = None
    """The largest distance of an upload from the earlier ones."""
    max_unknown: Share | None = None
    """The largest share of an upload's values that the column's vocabulary may lack."""
    max_vocabulary: NonNegativeInt | None = None
    """The most values that the column's vocabulary may have."""
    max_vocabulary_growth: FiniteFloat | None = Field(default=None, ge=0)
    """How much one build may add to the column's vocabulary, as a share of its values before."""
    action: Action = "block"
    """`block` holds the upload back until it is approved. `warn` publishes it and records the finding."""

    def checks(self, among: tuple[str, ...]) -> list[str]:
        return [name for name in among if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        of_rows, of_column = self.checks(ROW_CHECKS), self.checks(COLUMN_CHECKS)
        if not of_rows and not of_column:
            raise ValueError(f"a gate needs one of {', '.join(ROW_CHECKS + COLUMN_CHECKS)}")
        if self.lookup and self.max_unmatched is None:
            raise ValueError("lookup needs max_unmatched")
        if of_column and self.column is None:
            raise ValueError(f'{of_column[0]} needs a column; "*" means every one')
        if of_rows and self.column is not None:
            raise ValueError(f"{of_rows[0]} is about whole rows, so it takes no column")
        if self.min is not None and self.max is not None:
            if isinstance(self.min, datetime) != isinstance(self.max, datetime):
                raise ValueError("min and max must both be numbers, or both be times")
            if as_number(self.min) > as_number(self.max):
                raise ValueError("min is greater than max")
        return self


class GateResult(Document):
    passed: bool
    """False also where the limit could not be judged for certain."""
    action: Action
    message: str
    """Names the column, the figure and the limit."""
    check: str
    """The gate's key, such as `max_missing`."""
    column: str | None = None
    files: tuple[str, ...] = unless(())
    """The URIs of the files that fail it. None are named if the version as a whole does."""
    example: str = unless("")
    """A line that shows the fault, and where it is. Only a blocked build has it, and no manifest."""

    @property
    def name(self) -> str:
        """What an approval of it covers."""
        return f"{self.check} {self.column or ''}".strip()

    @property
    def lines(self) -> list[str]:
        return [self.message, f"  {self.example}"] if self.example else [self.message]

    @property
    def blocks(self) -> bool:
        return not self.passed and self.action == "block"

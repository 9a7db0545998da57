"""The spec: everything that a user can say about a dataset. Every key is optional."""

import itertools
import math
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from shardmill.documents import Document, Setting
from shardmill.spec.columns import ColumnRules
from shardmill.spec.effects import (
    AffectsInput,
    AffectsOperation,
    AffectsReading,
    AffectsStorage,
    AffectsValues,
    ForSensing,
    Inherited,
    Trait,
    settings_with,
)
from shardmill.spec.gates import Gate
from shardmill.spec.history import HistorySpec
from shardmill.spec.labels import LabelTable
from shardmill.spec.layouts import BLOCK_ROWS, MOST_BLOCK_ROWS, PACKED_BLOCK_ROWS, VECTOR_LAYOUTS
from shardmill.spec.lookups import LookupSpec
from shardmill.spec.parsing import BadRows, CsvSpec, JsonLinesSpec, SourceFormatName
from shardmill.spec.runners import LocalRunner, Runner
from shardmill.spec.splits import SAMPLE, Period, Splits
from shardmill.spec.values import Duration, Name, Paths, Selectors, Size, Texts, may_be_blank, without_nul

Made = Literal["weight", "source", "offset"]
"""The columns that come neither from a cell nor from an expression."""
LINEAGE: dict[str, Made] = {"_source": "source", "_offset": "offset"}

KiB, MiB, GiB = 2**10, 2**20, 2**30
Layout = Literal["rows", "blocks", "csv"]
Compression = Literal["none", "gzip", "packed"]
ON_UPLOAD = "on_upload"


class DownsampleSpec(Setting):
    """Keep only a share of some rows, and add the weight that makes up for the others."""

    where: str | None = None
    """A DuckDB SQL condition for the rows that are thinned. By default, all."""
    keep: float = Field(ge=1e-9, le=1)
    """The share of them to keep."""
    weight: str = Field(default="weight", min_length=1)
    """The name of a new float32 column: `1 / keep` for a row that was thinned, and 1 for any other."""
    splits: tuple[str, ...] = Field(default=("train",), min_length=1)
    """The splits that are thinned."""


class Output(Setting):
    layout: Layout = "blocks"
    """`blocks`: many rows per Example. `rows`: one Example per row. `csv`: CSV shards."""
    compression: Annotated[Compression, BeforeValidator(lambda value: value or "none")] = Field(
        default_factory=lambda output: "packed" if output["layout"] == "blocks" else "none"
    )
    """By default `packed` for `blocks`, which is small and the fastest to read, and otherwise `none`."""
    shard_size: Annotated[Size, Field(le=2 * GiB)] = ByteSize(128 * MiB)
    """Uncompressed bytes per unit. A worker needs about five times this in memory, plus 300 MiB."""
    shuffle: bool = Field(default_factory=lambda output: output["layout"] != "blocks")
    """Mix rows from all over each source. By default `blocks` keep the files' order, as readers mix them."""
    seed: NonNegativeInt = 0
    block_rows: int = Field(
        default_factory=lambda output: PACKED_BLOCK_ROWS if output["compression"] == "packed" else BLOCK_ROWS,
        ge=1,
        le=MOST_BLOCK_ROWS,
    )
    """The rows in one Example of `blocks`: by default 256, or if packed 4,096, and fewer of long rows."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.compression == "packed" and self.layout != "blocks":
            raise ValueError("compression: packed needs layout: blocks")
        if self.block_rows != BLOCK_ROWS and self.layout != "blocks":
            raise ValueError("block_rows needs layout: blocks")
        return self


class VectorSpec(Setting):
    """Number columns that are stored and read as one feature."""

    columns: Selectors
    type: Literal["float32", "int32", "int64"] | None = None
    """By default int32 if all the columns are ids, and otherwise float32."""


# Messages leave out the parts of a key that have a bracket, and so these tags.
Vector = Annotated[
    Annotated[Selectors, Tag("[columns]")] | Annotated[VectorSpec, Tag("[settings]")],
    Discriminator(lambda value: "[settings]" if isinstance(value, dict | VectorSpec) else "[columns]"),
]


class Sensing(Setting):
    """When a scheduled DAG takes a file. `shardmill convert` takes the files it is given at once."""

    quiet_period: NonNegativeFloat = 30
    """Seconds for which a local file, or an export, must be unchanged. If set, any bucket's folder."""
    marker: str | None = None
    """Take a folder's files only once a file of this name, such as `_SUCCESS`, is beside them."""
    subscription: str | None = Field(default=None, pattern=r"^projects/[^/]+/subscriptions/[^/]+$")
    """A Pub/Sub subscription to the bucket's notifications, as a reason to list sooner."""
    interval: float = Field(default=30, gt=0)
    """Seconds between listings, by the watcher of `on_upload` or by a run that waits."""
    wait: NonNegativeFloat = 240
    """Seconds that a run waits for an upload before it ends quietly. With `on_upload`, runs never wait."""
    expect_every: Duration | None = None
    """Report an upload as overdue when none has come for this long: seconds, or such as `6h` or `1d`."""


class Allowances(Setting):
    """Uploads to take that would otherwise be refused."""

    new_columns: bool = False
    """Accept new columns. Older shards read them as missing."""
    absent_columns: bool = False
    """Accept an upload that lacks some columns. They are missing in its rows."""
    copies: bool = False
    """Accept an upload that has the same bytes as another."""


class Limits(Setting):
    record_size: Annotated[Size, Field(le=256 * MiB)] = ByteSize(64 * MiB)
    columns: PositiveInt = 100_000
    sparse_keys: PositiveInt = 1000
    """How many more new columns JSON Lines may have than its fullest sampled line has keys."""
    unpacked_size: Size | None = None
    """The most that a source may unpack to. For zip and Zstandard it is 200 times the size, or 256MiB."""
    lookup_size: Annotated[Size, Field(le=8 * GiB)] = ByteSize(4 * GiB)
    """The most that a lookup's table may take as it is stored, and so as each machine maps it."""


Lookups = Annotated[dict[Name, LookupSpec], may_be_blank(dict[str, LookupSpec])]
Histories = Annotated[dict[Name, HistorySpec], may_be_blank(dict[str, HistorySpec])]
Expressions = Annotated[dict[str, str], may_be_blank(dict[str, str])]


class Spec(Setting):
    """A shardmill dataset."""

    source: AffectsOperation[ForSensing[Paths]] = ()
    """Files, folders or globs, local, `gs://` or `s3://`."""
    destination: AffectsOperation[Annotated[str | None, AfterValidator(without_nul)]] = None
    """The dataset's folder, local, `gs://` or `s3://`."""
    schedule: AffectsOperation[ForSensing[str | None]] = ON_UPLOAD
    """When the DAG runs: `on_upload`, a cron expression, a preset such as `@continuous`, or null."""
    mode: AffectsInput[Literal["append", "replace"]] = "append"
    """`append` adds each upload's rows. With `replace`, a version is exactly the present files."""
    rerun: AffectsInput[Literal["replace", "add"] | None] = None
    """In `append` mode: what new files do in a partition whose published files are gone. By default, stop."""
    sense: AffectsOperation[ForSensing[Sensing]] = Sensing()
    format: AffectsInput[SourceFormatName | None] = None
    """By default, each source's first bytes decide."""
    csv: AffectsInput[CsvSpec] = CsvSpec()
    jsonl: AffectsInput[JsonLinesSpec] = JsonLinesSpec()
    zip_members: AffectsInput[Texts] = ()
    """The members of a zip archive to read, by name or glob. By default, all that hold data."""
    columns: AffectsValues[ColumnRules] = {}
    """Settings by column name or glob."""
    label: AffectsReading[Name | tuple[str, ...] | None] = None
    """The column or vector to predict, or a list. Readers then give `(features, label)`."""
    weight: AffectsReading[str | None] = None
    """The column that weighs each row. Readers then give `(features, label, weight)`."""
    keys: AffectsReading[Texts] = ()
    """Columns that are no features, and that come back beside predictions."""
    lookups: AffectsValues[Lookups] = {}
    """Tables from which each row gets more columns, by a key and perhaps as of a time."""
    derive: AffectsValues[Expressions] = {}
    """New columns, each made by a DuckDB SQL expression. They come last, and take `columns` settings."""
    where: AffectsValues[str | None] = None
    """A DuckDB SQL condition on the source's columns. A row for which it is false or NULL is dropped."""
    unique: AffectsValues[Texts] = ()
    """The columns of a key. Of the rows that share one, in any uploads, only the first is kept."""
    order_by: AffectsValues[Texts] = ()
    """For `history`: a column of timestamps or Unix times, and then any columns that break its ties."""
    history: AffectsValues[Histories] = {}
    """New columns, each made from the earlier rows of a key. They take `columns` settings."""
    downsample: AffectsValues[DownsampleSpec | None] = None
    lineage: AffectsValues[bool] = False
    """Add the columns `_source` and `_offset`, which say where each row came from."""
    select: AffectsValues[Selectors | None] = None
    """The columns to keep: by name, glob, position from 1, or a range such as `I{1..13}` or `2..14`."""
    drop: AffectsValues[Selectors] = ()
    rename: AffectsValues[dict[str, str]] = {}
    """From the source's name to the dataset's."""
    path_columns: AffectsValues[Inherited[Texts]] = ()
    """Columns taken from `NAME=VALUE` folders in each source's path. In a new dataset, all its partitions."""
    vectors: AffectsValues[dict[str, Vector]] = {}
    """Groups of number columns, each stored as one feature: a list of columns, or `columns` and `type`."""
    splits: AffectsValues[Splits] = {"train": 1.0}
    """By name: a share of the rows, a list of values of `split_by`, or a period of it."""
    split_by: AffectsValues[Texts] = ()
    """The key that decides a row's split. By default, the whole row."""
    sample: AffectsValues[float | None] = Field(default=None, gt=0, le=1)
    """Also write this share of the rows as a uniform sample."""
    bad_rows: AffectsInput[BadRows] = BadRows()
    allow: AffectsInput[Allowances] = Allowances()
    fold_history: AffectsOperation[Inherited[bool]] = True
    """Past 100 sources, keep the older ones' records in side files, so that manifests stay small."""
    statistics: AffectsStorage[bool] = True
    gates: AffectsOperation[tuple[Gate, ...]] = ()
    output: AffectsStorage[Inherited[Output]] = Output()
    range_size: AffectsStorage[Size | None] = None
    """Bytes of source per range. By default it follows `output.shard_size`."""
    limits: AffectsInput[Limits] = Limits()
    runner: AffectsOperation[Runner] = LocalRunner()
    google_connection: AffectsOperation[str] = "google_cloud_default"
    """The Airflow connection that tasks use for Cloud Storage, Pub/Sub and Cloud Run."""
    aws_connection: AffectsOperation[str] = "aws_default"
    """The Airflow connection that tasks use for S3. If the default is absent, boto3's own settings."""

    @model_validator(mode="before")
    @classmethod
    def _local_by_default(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("runner"), dict):
            return {**data, "runner": {"kind": "local", **data["runner"]}}
        return data

    @model_validator(mode="after")
    def _agree(self) -> Self:
        rules = list(self.splits.values())
        if not rules or SAMPLE in self.splits:
            raise ValueError(f"splits must name at least one split, and none may be called {SAMPLE}")
        shares = [rule for rule in rules if isinstance(rule, float)]
        if shares and not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"the shares in splits add up to {sum(shares):g}, not 1")
        if not shares and len(self.split_by) != 1:
            by = "time" if isinstance(rules[0], Period) else "value"
            raise ValueError(f"splits by {by} need exactly one column in split_by")
        values = [value for rule in rules if isinstance(rule, tuple) for value in rule]
        if len(set(values)) < len(values):
            raise ValueError("a value stands in splits more than once")
        periods = [rule for rule in rules if isinstance(rule, Period)]
        if any(one.overlaps(other) for one, other in itertools.combinations(periods, 2)):
            raise ValueError("the periods in splits overlap")
        if self.downsample and (unknown := [s for s in self.downsample.splits if s not in self.splits]):
            raise ValueError(f"downsample thins the split {unknown[0]}, which splits lacks. Set its splits")
        if self.downsample and self.lineage and self.downsample.weight in LINEAGE:
            raise ValueError(f"downsample.weight cannot be {self.downsample.weight}, which lineage adds")
        if any(gate.unique and set(gate.unique) != set(self.unique_key) for gate in self.gates):
            raise ValueError("a dataset has one unique key, so unique and its gates must name the same")
        for name in (gate.lookup for gate in self.gates if gate.max_unmatched is not None):
            if not self.lookups or (name and name not in self.lookups):
                raise ValueError(f"a gate has max_unmatched, but there is no lookup {name or 'to judge'}")
        if self.history and not self.order_by:
            raise ValueError("history needs order_by: the column with each row's time")
        if self.vectors and self.output.layout not in VECTOR_LAYOUTS:
            raise ValueError("vectors need output.layout rows or blocks")
        return self

    @property
    def names_path_columns(self) -> bool:
        """Whether `path_columns` was set. If not, it holds the partitions that were found."""
        return "path_columns" in self.model_fields_set

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

    @property
    def role_names(self) -> tuple[str, ...]:
        """All that `label`, `weight` and `keys` name."""
        return (*self.labels, *self.keys, *filter(None, [self.weight]))

    @property
    def can_block(self) -> bool:
        return any(gate.action == "block" for gate in self.gates)

    @property
    def has_vocabularies(self) -> bool:
        return any(rule.vocabulary for rule in self.columns.values())

    @property
    def unique_key(self) -> tuple[str, ...]:
        """The names in `unique`, or else in the gate that asks for it."""
        return self.unique or next((gate.unique for gate in self.gates if gate.unique), ())

    @property
    def conditions(self) -> dict[str, str]:
        """The SQL conditions, by where the spec has them."""
        stated = {"where": self.where, "downsample.where": self.downsample.where if self.downsample else None}
        return {setting: sql for setting, sql in stated.items() if sql is not None}

    @property
    def column_exprs(self) -> dict[str, str]:
        """The `expr` of each entry of `columns` that has one."""
        return {key: rule.expr for key, rule in self.columns.items() if rule.expr is not None}

    @property
    def expressions(self) -> dict[str, str]:
        """All its SQL, by where the spec has it."""
        rules = {f"columns.{key}.expr": sql for key, sql in self.column_exprs.items()}
        return rules | {f"derive.{name}": sql for name, sql in self.derive.items()} | self.conditions

    @property
    def made_columns(self) -> dict[str, Made]:
        """The columns that `downsample` and `lineage` add."""
        weight: dict[str, Made] = {self.downsample.weight: "weight"} if self.downsample else {}
        return weight | (LINEAGE if self.lineage else {})

    def vector(self, name: str) -> VectorSpec:
        """Give a vector's settings, in whichever form they were written."""
        stated = self.vectors[name]
        return stated if isinstance(stated, VectorSpec) else VectorSpec(columns=stated)

    def stated(self) -> dict[str, Any]:
        """Give the settings that were set, from which an equal spec can be made, with large label tables."""
        settings = self.recorded()
        for key, rule in self.columns.items():
            if isinstance(rule.labels, LabelTable):
                settings["columns"][key]["labels"] = rule.labels
        return settings

    @property
    def connections(self) -> dict[str, str]:
        """Name the Airflow connection for each scheme."""
        return {"gs": self.google_connection, "s3": self.aws_connection}

    def recorded(self) -> dict[str, Any]:
        """Give the spec as a plan or a manifest holds it: only what was set."""
        return self.model_dump(mode="json", exclude_unset=True)

    def resolved(self) -> dict[str, Any]:
        """Give the values of the inherited settings, whether or not they were set."""
        return self.model_dump(mode="json", include=set(INHERITED))

    def inheriting(self, other: "Spec") -> Self:
        """Give this spec with another's values for the inherited settings, which do not count as set."""
        values = {key: getattr(other, key) for key in INHERITED}
        return self.with_defaults(**values | {"output": self.output.with_defaults(**dict(other.output))})


INHERITED = settings_with(Spec, Trait.INHERITED)


class HoldsSpec(Document):
    """A stored document, a plan or a manifest, that records a spec."""

    if TYPE_CHECKING:  # each declares them at their place among its keys
        spec: dict[str, Any]
        resolved: dict[str, Any]

    @cached_property
    def settings(self) -> Spec:
        """`spec` parsed, with the values in force. Only `published_spec` can read its large label tables."""
        stated, resolved = (Spec.model_validate(one, extra="ignore") for one in (self.spec, self.resolved))
        return stated.inheriting(resolved)

    def but(self, **changes: Any) -> Self:
        changed = super().but(**changes)
        if "spec" in changes or "resolved" in changes:
            vars(changed).pop("settings", None)
        return changed

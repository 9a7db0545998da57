"""Datasets written straight from Python values, so that a test decides what each shard holds."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random
from typing import get_args

import numpy as np
import pyarrow as pa

import shardmill
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Dialect, Source
from shardmill.read.files import Files
from shardmill.rows.arrow import arrow_type, from_arrow
from shardmill.shards.layouts import codec_for
from shardmill.shards.shard_format import ShardFormat
from shardmill.spec.columns import Column, element_type, is_list
from shardmill.spec.spec import Layout
from shardmill.spec.splits import Splitting

LAYOUTS = get_args(Layout)
STORAGES = (*LAYOUTS, "packed")
"""What `Stored` takes as a layout."""
ID = Column(name="id", type="int64")
_TEXTS = ["a", "é😀", 'say "hi"', "a,b", " pad ", "%2C", "%", "[x]", '",', "NA", "\0", "\ufeffbom", "x" * 300]
_VALUES = {
    "int32": [0, -1, 2**31 - 1, -(2**31)],
    "int64": [0, 1, -1, 2**63 - 1, -(2**63), 300],
    "float32": [0.0, -1.5, float(np.float32(0.1)), float(np.float32(3.4e38)), 2.0**-126, float("inf")],
    "float64": [0.0, 0.1, -1.2345678901234567e-300, 2.0**53 + 2, 1.7976931348623157e308, float("-inf")],
    "string": _TEXTS,
    "bool": [True, False],
    "timestamp": [0, -1, 1_700_000_000_123_456],
}
TYPES = (
    *(type_ for type_ in _VALUES if type_ != "int32"),
    "list<int64>",
    "list<float32>",
    "list<float64>",
    "list<string>",
)


def made_up(columns, count, seed=0, breaks=True):
    """Rows of awkward values, a fifth of them missing."""
    random = Random(seed)

    def cell(column):
        choices = _VALUES[element_type(column.type)]
        if element_type(column.type) == "string":
            choices = choices + ["1\n2", "1\r\n2", "\r"] * breaks + [""] * is_list(column.type)
        if random.random() < 0.2:
            return None
        if is_list(column.type):
            return random.choices(choices, k=column.length or random.randrange(4))
        return random.choice(choices)

    return [{column.name: cell(column) for column in columns} for _ in range(count)]


def as_rows(columns, records):
    arrays = [pa.array([record.get(c.name) for record in records], arrow_type(c.type)) for c in columns]
    return from_arrow(arrays, [column.type for column in columns])


def as_batch(data, records, masks=False):
    """What a reader should give for these records, worked out cell by cell."""
    columns = {column.name: column for column in data.columns}
    packed = {member for members in data.vectors.values() for member in members}

    def cells(column):
        """Its values and its mask."""
        element = element_type(column.type)
        dtype = {"string": object, "timestamp": "int64"}.get(element, element)
        default = ("" if element == "string" else 0) if column.default is None else column.default
        found = [record.get(column.name) for record in records]
        if is_list(column.type):
            width = column.length or max(len(cell or []) for cell in found)
            found = [(cell or []) + [None] * (width - len(cell or [])) for cell in found]
        grid = np.array(found, object)
        filled = [default if cell is None else cell for cell in grid.ravel()]
        values = np.array([cell.encode() for cell in filled] if dtype is object else filled, dtype)
        return values.reshape(grid.shape), np.not_equal(grid, None)

    pairs = {name: cells(column) for name, column in columns.items() if name not in packed}
    for name, members in data.vectors.items():
        pairs[name] = [
            np.stack(part, axis=1) for part in zip(*(cells(columns[m]) for m in members), strict=True)
        ]
    batch = {name: values for name, (values, _) in pairs.items()}
    return batch | {f"{name}_present": mask for name, (_, mask) in pairs.items() if masks}


def without_indexes(data):
    """The same version as release 0.1.0 would have stored it."""
    shards = tuple(shard.but(index=None) for shard in data.manifest.shards)
    return shardmill.Dataset(Files(data.uri), data.manifest.but(shards=shards))


class Stored:
    def __init__(self, uri, columns=(ID,), layout="rows", compression="none", vectors=None):
        self.folder, self.columns, self.vectors = Folder(uri), columns, vectors or {}
        self.layout, self.compression = ("blocks", "packed") if layout == "packed" else (layout, compression)
        self.shards, self.samples = [], []

    def add(self, records, source="a.csv", split="train", sample=False):
        """One shard. With a source for each row, it is like a compacted one."""
        origins = [source] * len(records) if isinstance(source, str) else source
        sources = dict(Counter(origins))
        rows = as_rows(self.columns, records)
        codec = codec_for(self.layout, self.columns, self.vectors, compression=self.compression)
        shard, files = ShardFormat(codec, self.compression).write(
            rows, np.arange(len(rows)), codec.sizes(rows), name=len(self.shards), split=split, sources=sources
        )
        for path, data in files.items():
            self.folder.store.put(self.folder / path, data)
        if len(sources) > 1:
            indexes = np.array([list(sources).index(origin) for origin in origins], "<u4")
            shard = shard.but(origins=self.folder.add_file("origins", "test", indexes.tobytes(), ".u32"))
        (self.samples if sample else self.shards).append(shard)
        return self

    def numbered(self, *sizes):
        """Shards of these sizes, whose ids count up from 0."""
        for size in sizes:
            first = sum(shard.rows for shard in self.shards)
            self.add([{"id": number} for number in range(first, first + size)])
        return self

    def publish(self):
        counts = sum((Counter(shard.sources) for shard in self.shards), Counter())
        unused = dict.fromkeys(["bytes", "rejected_rows", "ranges", "data_bytes", "added_in"], 0)
        sources = [
            Source(uri=f"/in/{key}", key=key, generation="1", rows=n, records=n, dialect=Dialect(), **unused)
            for key, n in counts.items()
        ]
        content = {name: getattr(self, name) for name in ("layout", "compression", "columns", "vectors")}
        content |= {"sources": sources, "shards": self.shards, "samples": self.samples}
        content["splitting"] = Splitting(splits={"train": 0.5, "eval": 0.5})
        versions.commit(self.folder, lambda last: Manifest(**versions.stamp(last, "convert"), **content))
        return shardmill.load(self.folder.uri)


def awkward(uri, layout="rows", compression="none"):
    """A dataset with a column of every type, and its 80 rows as Arrow should give them.

    Ids 0 to 19 were stored before the last column existed. 20 to 59 are in a compacted shard, where every
    third is from c.csv. The rest are the split eval.
    """
    columns = (ID, *(Column(name=type_, type=type_) for type_ in TYPES))
    records = [record | {"id": number} for number, record in enumerate(made_up(columns, 80))]
    stored = Stored(uri, columns[:-1], layout, compression).add(records[:20])
    stored.columns = columns
    stored.add(records[20:60], ["b.csv" if number % 3 else "c.csv" for number in range(20, 60)])
    stored.add(records[60:], "d.csv", "eval")
    for record in records[:20]:
        record[TYPES[-1]] = None
    for record in records:
        if record["timestamp"] is not None:
            record["timestamp"] = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(
                microseconds=record["timestamp"]
            )
    return stored.publish(), records

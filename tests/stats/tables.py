"""Statistics of columns given as lists or arrays, without converting a file."""

import numpy as np
import pyarrow as pa

from shardmill.format.statistics import Statistics
from shardmill.rows.arrow import arrow_type, from_arrow
from shardmill.spec.columns import Column
from shardmill.stats.collect import summarise
from shardmill.stats.merge import merge
from shardmill.stats.summary import Summaries


def rows_of(type_, values):
    # As from the CSV reader, float32 cells are not rounded yet.
    return from_arrow([pa.array(values, arrow_type(type_.replace("float32", "float64")))], [type_])


def statistics_of(type_, *shards, name="x", split="train"):
    """One column's shards, each summarised, stored, read back and merged."""
    column = [Column(name=name, type=type_)]
    parts = (summarise(column, rows_of(type_, shard), np.arange(len(shard)), split) for shard in shards)
    return Statistics.parse(merge(Statistics.parse(part.dump(), "") for part in parts).dump(), "")


def summary_of(type_, *shards):
    return Summaries(statistics_of(type_, *shards), [Column(name="x", type=type_)], ["train"])["x"]

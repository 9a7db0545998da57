"""A schema and statistics as tensorflow-metadata protos. Both describe the features of the `rows` layout."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from shardmill.format.manifest import Manifest
from shardmill.format.statistics import Tally
from shardmill.rows.types import ElementType, Encoding, element_of
from shardmill.spec.columns import is_list
from shardmill.stats.distributions import Distribution, histogram
from shardmill.stats.merge import pooled
from shardmill.stats.summary import Summaries, Summary, describe

# These three are TensorFlow Data Validation's own defaults.
_DOMAIN_SIZE, _TOP_VALUES, _BUCKETS = 100, 20, 10
_RANKED_VALUES = 1000
_FEATURE_TYPES = {
    Encoding.INT: "INT",
    Encoding.FLOAT: "FLOAT",
    Encoding.DOUBLE: "BYTES",
    Encoding.TEXT: "BYTES",
}


@dataclass(frozen=True)
class _Feature:
    name: str
    element: ElementType
    length: int | None
    members: tuple[str, ...] = ()


def schema(manifest: Manifest, statistics: Summaries | None) -> Any:
    """Make the schema. With statistics, it also says which features are always present, and their strings."""
    found = schema_pb2.Schema()
    for feature in _features(manifest):
        entry = found.feature.add(name=feature.name, type=_FEATURE_TYPES[feature.element.encoding])
        tally = None if statistics is None else _tally(feature, statistics)
        if tally and statistics is not None and tally.count == statistics.rows:
            entry.presence.min_fraction = 1
        if feature.length and entry.HasField("presence"):
            entry.shape.dim.add(size=feature.length)
        elif feature.length:
            entry.value_count.min = entry.value_count.max = feature.length
        domain = tally.counts if tally and feature.element.is_text and not tally.count_error else {}
        if 0 < len(domain) <= _DOMAIN_SIZE:
            entry.domain = found.string_domain.add(name=feature.name, value=sorted(domain)).name
    return found


def feature_statistics(manifest: Manifest, splits: Mapping[str, Summaries]) -> Any:
    """Make the statistics, as one dataset per split, under the split's name."""
    found = statistics_pb2.DatasetFeatureStatisticsList()
    for name, statistics in splits.items():
        dataset = found.datasets.add(name=name, num_examples=statistics.rows)
        for feature in _features(manifest):
            if (tally := _tally(feature, statistics)).count:
                entry = dataset.features.add(path={"step": [feature.name]})
                _fill(entry, feature, tally, describe(tally, statistics.rows))
    return found


def _features(manifest: Manifest) -> Iterator[_Feature]:
    packed = {member for members in manifest.vectors.values() for member in members}
    for column in manifest.columns:
        if column.name not in packed:
            yield _Feature(column.name, element_of(column.type), column.length if is_list(column.type) else 1)
    types = {column.name: column.type for column in manifest.columns}
    for name, members in manifest.vectors.items():
        yield _Feature(name, element_of(types[members[0]]), len(members), members)


def _tally(feature: _Feature, statistics: Summaries) -> Tally:
    if not feature.members:
        return statistics.tally(feature.name)
    width, rows = len(feature.members), statistics.rows
    type_ = "list<float32>" if feature.element.is_float else "list<int64>"
    whole = pooled([statistics.tally(member).but(type=type_) for member in feature.members])
    if not feature.element.is_float:  # the figures leave its gaps out
        return whole.but(count=rows, lengths=(width, width))
    gaps = rows * width - whole.values  # stored as NaN
    return whole.but(count=rows, values=rows * width, nans=whole.nans + gaps, lengths=(width, width))


def _fill(entry: Any, feature: _Feature, tally: Tally, summary: Summary) -> None:
    shortest, longest = tally.lengths or (1, 1)
    common = {
        "num_non_missing": summary.count,
        "num_missing": summary.missing,
        "min_num_values": shortest,
        "max_num_values": longest,
        "avg_num_values": summary.values / summary.count,
        "tot_num_values": summary.values,
    }
    if feature.element.is_text:
        entry.type = "STRING"
        entry.string_stats.MergeFrom(_of_strings(summary, common))
    elif feature.element.encoding is Encoding.DOUBLE:
        entry.type = "BYTES"
        entry.bytes_stats.MergeFrom(
            statistics_pb2.BytesStatistics(common_stats=common, unique=summary.distinct)
        )
        for name in ("min", "max", "mean", "std") if tally.moments else ():
            entry.custom_stats.add(name=name, num=getattr(summary, name))
    else:
        entry.type = _FEATURE_TYPES[feature.element.encoding]
        figures = _of_numbers(tally, summary) if tally.moments else {}
        entry.num_stats.MergeFrom(statistics_pb2.NumericStatistics(common_stats=common, **figures))


def _of_strings(summary: Summary, common: dict[str, Any]) -> Any:
    ranked = list(islice(summary.commonest.items(), _RANKED_VALUES))
    buckets = [
        {"low_rank": rank, "high_rank": rank, "label": value, "sample_count": count}
        for rank, (value, count) in enumerate(ranked)
    ]
    return statistics_pb2.StringStatistics(
        common_stats=common,
        unique=summary.distinct,
        top_values=[{"value": value, "frequency": count} for value, count in ranked[:_TOP_VALUES]],
        rank_histogram={"buckets": buckets},
    )


def _of_numbers(tally: Tally, summary: Summary) -> dict[str, Any]:
    count = summary.values - summary.not_finite
    shape = Distribution(tally)
    deciles = shape.quantiles(np.linspace(0, 1, _BUCKETS + 1).tolist())
    for at, extreme in ((0, summary.min), (-1, summary.max)):  # a sketch may have dropped them
        deciles[at] = extreme if extreme is not None and math.isfinite(extreme) else deciles[at]
    even = histogram(shape, _BUCKETS, float(deciles[0]), float(deciles[-1]))
    histograms = {"STANDARD": (even.edges, even.shares), "QUANTILES": (deciles, [1 / _BUCKETS] * _BUCKETS)}
    return {
        "mean": summary.mean,
        "std_dev": summary.std,
        "min": summary.min,
        "median": summary.quantiles[0.5],
        "max": summary.max,
        "num_zeros": summary.commonest.get(0, 0),
        "histograms": [
            {
                "type": kind,
                "num_nan": tally.nans,
                "buckets": [
                    {"low_value": low, "high_value": high, "sample_count": share * count}
                    for (low, high), share in zip(pairwise(edges), shares, strict=True)
                ],
            }
            for kind, (edges, shares) in histograms.items()
        ],
    }

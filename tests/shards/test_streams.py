"""Packed blocks are written as their rows come, and statistics are taken from the blocks themselves."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from shardmill.format.statistics import Statistics
from shardmill.shards.packed import counting
from shardmill.stats.summary import Summaries
from tests.support.datasets import convert

ROWS = 20_000


def columns(rng):
    few, many = rng.integers(-3, 9, ROWS), (10**6 * rng.random(ROWS) ** 8).astype(np.int64)
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(abs(few) % 3)), np.tile(few, 2))
    return {
        "narrow": few,
        "constant": few * 0 + 5,
        "coded": few * 10**15,
        "wide": many,
        "flag": few > 0,
        "single": np.float32(few / 3),
        "double": rng.normal(size=ROWS),
        "word": pa.array(few).cast(pa.string()),
        "name": pa.array(many).cast(pa.string()),
        "numbers": lists,
        "words": lists.cast(pa.list_(pa.string())),
    }


@pytest.mark.parametrize("missing", [0, 0.3])
def test_statistics_from_packed_blocks_are_those_of_the_rows(tmp_path, monkeypatch, missing):
    monkeypatch.setattr(counting, "ELEMENTS_AT_ONCE", 8)
    rng = np.random.default_rng(0)
    gaps = pa.array((rng.random(ROWS) < missing) | (np.arange(ROWS) < 15_000 * missing))
    table = pa.table({name: pc.if_else(gaps, None, pa.array(one)) for name, one in columns(rng).items()})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=3000)
    dataset = convert(tmp_path, tmp_path / "a.parquet")
    statistics = dataset.folder.read_document(dataset.manifest.statistics, Statistics)
    summaries = Summaries(statistics, dataset.manifest.columns, ["train"])
    for name in table.column_names:
        found, column = summaries[name], table[name]
        assert found.missing == column.null_count, name
        if pa.types.is_list(column.type):
            assert (found.min_length, found.max_length) == (0, 2)
            column = pc.list_flatten(column)
        values = column.drop_null().to_pylist()
        counts = Counter(values)
        assert (found.values, found.distinct) == (len(values), pytest.approx(len(counts), rel=0.05)), name
        assert found.commonest_error == 0 or name in ("wide", "double", "name")
        assert all(counts[value] == count for value, count in found.commonest.items()), name
        assert all(
            count <= found.commonest_error for one, count in counts.items() if one not in found.commonest
        )
        if not isinstance(values[0], str):
            assert (found.min, found.max) == (min(values), max(values)), name
            assert (found.mean, found.std) == pytest.approx((np.mean(values), np.std(values))), name
            low, high = np.quantile(np.array(values, float), [0.73, 0.77])
            assert low <= found.quantiles[0.75] <= high, name


def test_rows_that_grow_get_shorter_blocks_and_keep_their_order(tmp_path):
    texts = ["a"] * 3000 + [f"{n}{'x' * 20_000}" for n in range(500)]
    dataset = convert(
        tmp_path, "n,text\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts)), range_size=2**17
    )
    assert dataset.column("text") == texts
    assert all(
        shard.plain_bytes / shard.rows * shard.block_rows < 5 * 2**20 for shard in dataset.manifest.shards
    )


@pytest.mark.parametrize(("long_rows", "shards"), [(1, 1), (9, 2)])
def test_long_rows_at_the_top_do_not_shorten_all_the_blocks(tmp_path, monkeypatch, long_rows, shards):
    monkeypatch.setattr("shardmill.shards.packed.stream._ENOUGH_TO_MEASURE", 2**21)
    texts = ["x" * 600_000] * long_rows + ["a"] * 30_000
    lines = "".join(f"{n},{text}\n" for n, text in enumerate(texts))
    dataset = convert(tmp_path, "n,text\n" + lines, range_size=2**13)
    assert dataset.column("text") == texts
    assert len(dataset.manifest.shards) == shards
    assert dataset.manifest.shards[-1].block_rows == 4096

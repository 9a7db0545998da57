"""Tables that release 0.1.0 stored, with no indexes, are read whole. The rows are those of its uploads."""

import numpy as np
import pytest

import shardmill
from tests.promises import snapshots
from tests.promises.recordings import RELEASE


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    snapshots.unpack(RELEASE / "tables.tar.xz", folder := tmp_path_factory.mktemp("stored"))
    return folder / "tables"


def by_id(data, **options):
    """Each column of all splits, as two workers read them, in the order of the ids."""
    readers = [data.batches(list(data.splits), shard=(i, 2), **options) for i in range(2)]
    batches = [batch for reader in readers for batch in reader]
    order = np.concatenate([batch["id"] for batch in batches]).argsort()
    return {name: np.concatenate([batch[name] for batch in batches])[order] for name in batches[0]}


@pytest.mark.parametrize("table", ["rows", "blocks", "csv", "gzip"])
@pytest.mark.parametrize(("version", "rows"), [(1, 900), (None, 1424)])
def test_every_layout_before_and_after_compacting(tables, table, version, rows):
    data = shardmill.load(tables / table, version)

    found = by_id(data, columns=["id", "x", "word"], defaults={"x": -1})

    assert found["id"].tolist() == list(range(rows))
    assert found["x"].tolist() == [n % 9 + 0.5 if n % 9 else -1 for n in range(rows)]
    assert found["word"].tolist() == [b"w%d" % (n % 5) for n in range(rows)]
    for batch in data.batches(columns=["id", "tags"], ragged=True):
        assert np.diff(batch["tags"].offsets).tolist() == (batch["id"] % 3).tolist()


def test_many_shards_and_heavy_rows(tables):
    long, heavy = (by_id(shardmill.load(tables / name)) for name in ("long", "heavy"))

    assert long["id"].tolist() == list(range(36_000))
    assert heavy["id"].tolist() == list(range(2000))
    assert set(heavy["text"]) == {b"z" * 20_000}


def test_a_wide_table_with_few_cells(tables):
    names, ids = [f"c{n}" for n in range(1500)], []

    for batch in shardmill.load(tables / "sparse").batches(batch_size=2048, defaults=dict.fromkeys(names, 0)):
        cells = np.stack([batch[name] for name in names], axis=1)
        assert np.array_equal(cells, batch["id"][:, None] == np.arange(1500))
        ids += batch["id"].tolist()

    assert sorted(ids) == list(range(17_000))

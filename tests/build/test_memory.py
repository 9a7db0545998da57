"""Memory follows the cells that are held, not the bytes of a file. The benchmarks have the full sizes."""

import gzip
import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import shardmill
from shardmill.build.plan import draft
from shardmill.build.sense import Request
from shardmill.maintenance.compact import compact
from shardmill.schema.specs import parse_spec
from shardmill.storage.local import LocalStore
from tests.support.datasets import convert, in_order, upload

LAYOUTS = ["rows", "blocks", "csv"]
MiB = 2**20
PADDED = {"csv": {"pad_short_rows": True, "header": True}}


def peak(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def planning_peak(sources, **settings):
    return peak(lambda: draft(parse_spec(settings), Request(named=tuple(map(str, sources))), None))


def short_rows(columns, rows):
    return ",".join(f"c{n}" for n in range(columns)) + "\n" + "1," * (columns - 1) + "1\n" + "10,2\n" * rows


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_the_planner_samples_a_bounded_number_of_cells(tmp_path, pack):
    source = upload(tmp_path, pack(short_rows(500, 30_000).encode()))
    assert planning_peak([source], **PADDED) < 100 * MiB


def test_rows_past_the_planners_cells_still_decide_a_type(tmp_path):
    dataset = convert(tmp_path, short_rows(1000, 2500) + "0.5\n" + "10,2\n" * 500, **PADDED)
    assert dataset.types["c0"] == "float32"
    values = np.concatenate([batch["c0"] for batch in shardmill.load(dataset.uri).batches(columns=["c0"])])
    assert Counter(values.tolist()) == {1: 1, 10: 3000, 0.5: 1}


def test_the_planner_holds_the_long_records_of_one_file_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalStore, "parallel_requests", 4)  # as in a bucket
    sources = [upload(tmp_path, "id,items\n" + f'1,"{"7," * 4_000_000}7"\n' * 3) for _ in range(4)]
    settings = {"columns": {"items": {"type": "list<int64>"}}}
    assert planning_peak(sources, **settings) < 1.15 * planning_peak(sources[:1], **settings)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("layout", ["blocks", "csv"])
def test_a_narrow_shard_has_no_more_rows_than_their_bookkeeping_allows(tmp_path, layout, pack):
    output = {"layout": layout, "shard_size": 7 * MiB}
    dataset = convert(tmp_path, pack(b"bit\n" + b"0\n1\n" * 300_000), output=output)
    for manifest in filter(None, [dataset.manifest, compact(dataset.folder)]):
        assert manifest.rows == 600_000
        assert max(shard.rows for shard in manifest.shards) * 8 * 8 < 2.5 * 7 * MiB


def test_compaction_counts_list_elements_at_their_size_in_memory(tmp_path):
    settings = {"columns": {"items": {"type": "list<int64>"}}, "output": {"shard_size": 20_000}}
    folder = convert(tmp_path, [f'id,items\n{n},"{"7," * 999}7"\n' for n in range(12)], **settings).folder
    assert max(shard.rows for shard in compact(folder).shards) * 1000 * 8 <= 2 * 20_000


@pytest.mark.parametrize(("element", "count", "most"), [("int64", 2_000_000, 40), ("string", 40_000, 150)])
def test_reading_a_long_list_takes_few_bytes_per_element(tmp_path, element, count, most):
    source = upload(tmp_path, f'id,items\n1,"{"7," * count}7"\n')
    columns = {"items": {"type": f"list<{element}>"}}
    planning_peak(
        [upload(tmp_path, 'id,items\n1,"7,7"\n')], columns=columns
    )  # which loads modules and kernels
    assert planning_peak([source], columns=columns) < most * count


@pytest.mark.parametrize("layout", LAYOUTS)
def test_converting_a_long_list_takes_few_bytes_per_element(tmp_path, layout):
    count, output = 8_000_000, {"layout": layout, "shard_size": MiB}
    source = upload(tmp_path, f'id,items\n1,"{"7," * count}7"\n')
    settings = {"columns": {"items": {"type": "list<int64>"}}, "output": output}
    assert peak(lambda: convert(tmp_path, source, **settings)) < 52 * count


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("element", ["int64", "float64", "string"])
def test_lists_are_the_same_however_they_are_cut_into_runs(tmp_path, monkeypatch, layout, element):
    for name, size in {
        "rows.lists.ELEMENTS_AT_ONCE": 7,
        "transforms.number_lists._PARSED_AT_ONCE": 5,
        "shards.csv_layout._BYTES_AT_ONCE": 11,
        "shards.csv_layout._MOST_CELLS_ENCODED": 16,
        "build.converting.writer._WRITTEN_IN_PLACE": 1500,
    }.items():
        monkeypatch.setattr(f"shardmill.{name}", size)
    words = {"int64": [-3, 0, 12], "float64": [0.5, -2.25, 1e30], "string": ["", "a,b", "é%"]}[element]
    sizes = [0, 3, None, 7, 14, 0, 1, 200, None, 6, 0, 30, 2]
    lists = [None if size is None else [words[(size + n) % 3] for n in range(size)] for size in sizes]
    cells = ["" if one is None else json.dumps(one).replace('"', '""') for one in lists]
    text = "id,items\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells))
    dataset = in_order(
        tmp_path,
        text + '99,"[1,2,3,4,5,6,7,,8]"\n',
        columns={"items": {"type": f"list<{element}>"}},
        output={"layout": layout},
        bad_rows={"max": 1},
        range_size=60,
    )
    assert dataset.column("items") == lists
    found = shardmill.load(dataset.uri).statistics["items"]
    assert (found.count, found.min_length, found.max_length) == (11, 0, 200)
    assert found.commonest == Counter(item for one in lists for item in one or ())

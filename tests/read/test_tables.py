"""Arrow, pandas, DuckDB, Polars, a notebook and `cat` get the rows that were stored, gaps and all."""

import json
import math
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from html.parser import HTMLParser

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardmill
from shardmill.errors import FormatError, ShardmillWarning, UsageError
from shardmill.read import tables
from shardmill.spec.columns import Column
from tests.promises.recordings import GOLDEN
from tests.read.stored import ID, STORAGES, Stored, awkward
from tests.support.commands import command
from tests.support.datasets import in_order


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("layout", STORAGES)
def test_every_type_comes_back_from_compacted_and_older_shards(place, layout, compression, monkeypatch):
    data, rows = awkward(place, layout, compression)
    monkeypatch.setattr(tables, "BATCH_BYTES", 2000)

    def having(condition):
        return [row for row in rows if condition(row["id"])]

    assert data.to_arrow().to_pylist() == rows == pa.table(data).to_pylist()
    assert data.to_arrow(["eval", "train"]).to_pylist() == rows
    assert data.to_arrow("eval").to_pylist() == having(lambda n: 60 <= n < 80)
    assert data.to_arrow(sources="c.csv").to_pylist() == having(lambda n: 20 <= n < 60 and n % 3 == 0)
    some = data.to_arrow("train", ["list<s*", "id", "bool", "id"], ["a.csv", "c.csv"], 23)
    assert some.column_names == ["list<string>", "id", "bool"]
    assert some.to_pylist() == [
        {name: rows[n][name] for name in some.column_names} for n in [*range(20), 21, 24, 27]
    ]
    assert data.to_arrow(limit=0).schema == data.to_arrow().schema


def test_packed_batches_are_cut_at_blocks_and_choose_the_rows_of_a_source(tmp_path, monkeypatch):
    columns = [ID, Column(name="text", type="string"), Column(name="flag", type="bool")]
    rows = [{"id": n, "text": str(n) * (n % 3) or None, "flag": n % 5 == 0} for n in range(1000)]
    sources = ["b.csv" if n % 3 else "c.csv" for n in range(1000)]
    data = Stored(tmp_path, columns, "packed").add(rows, sources).publish()
    monkeypatch.setattr(tables, "BATCH_BYTES", 1)

    assert [len(batch) for batch in data.arrow_stream(limit=600)] == [256, 256, 88]
    data.to_arrow().validate(full=True)
    assert data.to_arrow().to_pylist() == rows
    assert data.to_arrow(sources="b.csv", limit=500).to_pylist() == [r for r in rows if r["id"] % 3][:500]


@pytest.mark.parametrize("layout", ["rows", "blocks"])
def test_defaults_do_not_fill_gaps_in_columns_vectors_or_lists(tmp_path, layout):
    uri = in_order(
        tmp_path,
        'n,x,y,i,j,xs\n1,0.5,,,7,"[1.5,nan]"\n,,2.5,0,,[]\n3,1.5,1.5,1,1,\n',
        columns={"n": {"default": 9}, "xs": {"type": "list<float32>"}},
        vectors={"v": ["x", "y"], "w": {"columns": ["i", "j"], "type": "int64"}},
        output={"layout": layout},
    ).uri

    assert shardmill.load(uri).to_arrow(columns=["w", "n", "v", "xs"]).to_pydict() == {
        "i": [None, 0, 1],
        "j": [7, None, 1],
        "n": [1, None, 3],
        "x": [0.5, None, 1.5],
        "y": [None, 2.5, 1.5],
        "xs": [[1.5, None], [], None],
    }


@pytest.mark.parametrize("name", ["rows", "rows-gzip", "blocks", "csv"])
def test_pandas_keeps_large_integers_gaps_times_and_empty_lists(name):
    frame = shardmill.load(GOLDEN / "format-1" / name).to_pandas().sort_values("id")

    assert frame["id"].tolist() == [1, 2, 4, 2**63 - 1]
    assert frame["extra"].tolist() == [pd.NA, pd.NA, 7, pd.NA]
    assert frame["ok"].tolist() == [True, pd.NA, pd.NA, False]
    assert frame["a"].mean() == -0.5
    assert frame["at"].iloc[0] == datetime(2026, 1, 31, 9, 30, tzinfo=UTC)
    assert frame["at"].isna().tolist() == frame["text"].isna().tolist() == [False, True, True, False]
    assert frame["text"].iloc[-1] == "007"
    assert [cell if cell is None else list(cell) for cell in frame["ints"]] == [[1, -2], None, None, []]


def test_head_has_the_types_of_the_whole_and_reads_only_its_shards(tmp_path):
    stored = Stored(tmp_path).add([{"id": 2**53 + 1}] * 6).add([{"id": None}])
    data = stored.publish()
    whole = data.to_pandas()
    (tmp_path / stored.shards[1].path).unlink()

    assert whole["id"].tolist() == [2**53 + 1] * 6 + [pd.NA]
    pd.testing.assert_frame_equal(data.head(), whole.head())
    assert len(data.head(2)) == 2


def test_duckdb_and_polars_query_a_dataset_any_number_of_times(tmp_path):
    data, rows = awkward(tmp_path)
    evaluation, lazy = data.arrow_stream("eval", ["id", "string"]), data.scan_polars()
    gaps = sum(row["int64"] is None for row in rows)

    assert duckdb.sql("SELECT count(*), count(*) - count(int64) FROM data").fetchall() == [(len(rows), gaps)]
    assert duckdb.sql("SELECT count(*) FROM evaluation a JOIN evaluation b USING (id)").fetchall() == [(20,)]
    assert [len(batch) for batch in evaluation] == [20]
    assert pl.DataFrame(data).to_arrow().to_pylist() == rows == lazy.collect().to_arrow().to_pylist()
    assert lazy.filter(pl.col("int64").is_null()).select("id").collect().height == gaps
    assert lazy.select(pl.len()).collect().item() == len(rows)
    assert lazy.head(30).filter(pl.col("id") > 27).select("bool", "id").collect()["id"].to_list() == [28, 29]
    assert lazy.filter(pl.col("id") > 27).head(3).collect()["id"].to_list() == [28, 29, 30]


QUERIES = {
    "SELECT min(float64) FROM t": {"float64"},
    "SELECT count(*) FROM t": {"id"},
    "SELECT string, id, string FROM t WHERE int64 > 0 AND bool ORDER BY id": {
        "string",
        "id",
        "int64",
        "bool",
    },
    "SELECT count(*) FROM t WHERE float32 IS NULL OR float32 NOT IN (0.5, 1)": {"float32"},
    "SELECT max(id) FROM t WHERE timestamp < TIMESTAMPTZ '2000-01-01 00:00:00+00'": {"id", "timestamp"},
    "SELECT count(a.string), count(b.bool) FROM t a JOIN t b USING (id)": {"id", "string", "bool"},
    'SELECT "list<string>" FROM t LIMIT 3 OFFSET 2': {"list<string>"},
}


def test_a_query_reads_only_its_columns_and_gives_what_a_plain_table_gives(tmp_path, monkeypatch):
    data, rows = awkward(tmp_path, "packed")
    plain, read, batches = pa.Table.from_pylist(rows, pa.schema(data)), set(), tables.TableView.__iter__

    def noted(view):
        read.update(view.names)
        yield from batches(view)

    def answer(t, query):
        read.clear()
        return duckdb.sql(query).fetchall()

    monkeypatch.setattr(tables.TableView, "__iter__", noted)
    for query, columns in QUERIES.items():
        expected = answer(plain, query)
        for table in (data, data.arrow_stream(columns=sorted({"id", "int64", *columns}))):
            assert (answer(table, query), read) == (expected, columns), query
    duckdb.register("trips", data)
    for relation in (duckdb.table("trips"), duckdb.from_arrow(data)):
        read.clear()
        assert (relation.count("bool").fetchall(), read) == (
            [(plain["bool"].drop_null().length(),)],
            {"bool"},
        )
    duckdb.unregister("trips")
    read.clear()
    assert (
        data.scan_polars()
        .filter("bool")
        .select("id")
        .collect()
        .equals(pl.from_arrow(plain).filter("bool")[["id"]])
    )
    assert data.scan_polars().select(pl.len()).collect().item() == len(rows)
    assert read == {"id", "bool"}


@pytest.mark.parametrize("layout", STORAGES)
def test_a_damaged_shard_fails_every_consumer_and_never_just_ends_the_stream(tmp_path, layout, monkeypatch):
    stored = Stored(tmp_path, layout=layout).numbered(50, 50)
    data, path = stored.publish(), tmp_path / stored.shards[1].path
    path.write_bytes(path.read_bytes()[:-3] + b"11\n")
    monkeypatch.setattr(tables, "BATCH_BYTES", 1)

    with pytest.raises(FormatError, match="damaged"):
        data.to_pandas()
    with pytest.raises(duckdb.Error, match="damaged"):
        duckdb.sql("SELECT sum(id) FROM data").fetchall()
    for query in (lambda: pl.DataFrame(data), data.scan_polars().collect):
        with pytest.raises(Exception, match="damaged"):
            query()


def test_queries_take_far_less_memory_than_the_table_and_can_stop_early(tmp_path):
    stored = Stored(tmp_path, (ID, Column(name="text", type="string")), "blocks")
    stored.add([{"id": 1, "text": "x" * 4000}] * 1000)
    stored.shards *= 125  # 500 MB
    stored.publish()
    program = """
import os, resource, sys
os.environ["POLARS_MAX_THREADS"] = "2"
import duckdb, polars as pl, shardmill
data = shardmill.load(sys.argv[1])
duckdb.sql("SET threads = 2; SET enable_progress_bar = false")
print(duckdb.sql("SELECT id FROM data LIMIT 1").fetchall()[0][0], data.scan_polars().head(1).collect().height)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(duckdb.sql("SELECT sum(strlen(text)) FROM data").fetchall()[0][0])
print(data.scan_polars().select(pl.col("text").str.len_bytes().sum()).collect(engine="streaming").item())
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, text=True, timeout=120
    )

    assert done.returncode == 0, done.stderr
    *answers, grown_mib = map(int, done.stdout.split())
    assert answers == [1, 1, 500_000_000, 500_000_000]
    assert grown_mib < 200


def test_an_absent_pandas_is_named_with_its_extra(tmp_path, monkeypatch):
    data = Stored(tmp_path).numbered(1).publish()
    monkeypatch.setitem(sys.modules, "pandas", None)

    with pytest.raises(ModuleNotFoundError, match=r"shardmill\[pandas\]"):
        data.head()


def test_tables_use_the_cache_of_shards(tmp_path):
    Stored(tmp_path / "d").numbered(3, 2).publish()
    data = shardmill.load(tmp_path / "d", cache_dir=tmp_path / "cache")
    data.to_arrow()
    shutil.rmtree(tmp_path / "d/shards")

    assert data.to_arrow()["id"].to_pylist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"split": "test"}, "no split 'test'"),
        ({"columns": ["idd"]}, "Did you mean 'id'"),
        ({"columns": []}, "columns is empty"),
        ({"sources": []}, "No source"),
        ({"limit": -1}, "limit must be a whole number"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, arguments, text):
    with pytest.raises(UsageError, match=text):
        Stored(tmp_path).numbered(1).publish().arrow_stream(**arguments)


def test_a_pattern_that_matches_no_source_warns_at_the_callers_line(tmp_path):
    data = Stored(tmp_path).numbered(1).publish()

    with pytest.warns(ShardmillWarning, match="matches 'z.csv'") as caught:
        data.head(sources=["a.csv", "z.csv"])
    assert [warning.filename for warning in caught] == [__file__]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_notebook_shows_a_few_rows_with_names_and_cells_as_text(tmp_path):
    name, cell = "<b>name</b>", '<img src="x"> & <script>'
    columns = [Column(name=name, type="string"), *(Column(name=f"c{n}", type="float64") for n in range(30))]
    stored = Stored(tmp_path / "<u>", columns).add([{name: cell, "c0": math.pi}, {name: "y" * 999}] * 9)
    data = stored.publish()

    page = Page(data._repr_html_())

    assert not {"b", "img", "script", "u"} & set(page.tags)
    assert (page.tags.count("tr"), page.tags.count("th")) == (6, 20)
    assert {name, cell, str(math.pi), "null", "y" * 59 + "…"} <= set(page.texts)
    assert "18 rows (train 18, eval 0), 31 columns" in page.texts[0]
    (tmp_path / "<u>" / stored.shards[0].path).unlink()
    assert "cannot be shown" in data._repr_html_()


def test_cat_prints_some_rows_and_columns(tmp_path):
    names = ["a,b", "c", "d"]
    stored = Stored(tmp_path, [Column(name=name, type="int64") for name in names])
    stored.add([{"a,b": 1, "d": 2}, {"c": 3}]).add([{"d": 4}, {"d": 5}], "b.csv", "eval").publish()

    def cat(*options):
        return [list(json.loads(line).items()) for line in command("cat", tmp_path, *options).splitlines()]

    assert cat("--limit", 3, "--columns", "d,c") == [
        [("d", 2), ("c", None)],
        [("d", None), ("c", 3)],
        [("d", 4), ("c", None)],
    ]
    assert cat("--limit", 1, "--columns", "a,b") == [[("a,b", 1)]]
    assert cat("--limit", 1, "--columns", 'd,"a,b"') == [[("d", 2), ("a,b", 1)]]
    assert cat("--source", "b.csv", "--columns", "d") == [[("d", 4)], [("d", 5)]]
    assert cat("--limit", 0) == []
    assert "no column or vector 'e'" in command("cat", tmp_path, "--columns", "c,e", status=2)


def test_names_can_come_from_a_generator_and_a_source_can_be_a_path(tmp_path):
    source = tmp_path / "a.csv"
    source.write_text("id,x\n" + "".join(f"{row},1\n" for row in range(40)))
    data = shardmill.convert(source, to=tmp_path / "d", spec={"splits": {"a": 0.5, "b": 0.5}}, workers=1)

    _, labels = next(data.batches(iter("ab"), label=iter("x"), sources=source))
    exported = shardmill.export(data.uri, tmp_path / "e", split=iter("ab"), columns=iter("x"))

    assert labels["x"].tolist() == [1] * 40
    assert data.statistics_of(iter("ab"), source)["id"].values == 40
    assert exported.splits == data.splits
    for columns in (5, [["id"]]):
        with pytest.raises(UsageError):
            data.to_arrow(columns=columns)

"""What a lookup gives each row. pandas' `merge` and `merge_asof` are the oracle."""

import gzip
import json
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.errors import DataError, GateError, SpecError
from tests.support.commands import command
from tests.support.datasets import convert, upload

SHOPS = "shop,kind,staff\n1,bar,3\n2,cafe,5\n3,deli,\n"
SALES = "n,shop\n0,2\n1,1\n2,9\n3,\n4,3\n"


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(folder, name, content):
    """Write text as CSV, a table as Parquet, or a list of objects as JSON Lines."""
    if isinstance(content, pa.Table):
        pq.write_table(content, folder / f"{name}.parquet", row_group_size=50)
        return folder / f"{name}.parquet"
    if isinstance(content, list):
        name, content = f"{name}.jsonl", "".join(json.dumps(one) + "\n" for one in content)
    path = folder / (name if "." in name else f"{name}.csv")
    path.parent.mkdir(exist_ok=True)
    path.write_text(content)
    return path


def joined(tmp_path, rows=SALES, table=SHOPS, lookup=None, **settings):
    shop = {"source": str(written(tmp_path, "shops", table)), "key": ["shop"], **(lookup or {})}
    return convert(tmp_path, written(tmp_path, "sales", rows), lookups={"s": shop}, **settings)


def as_frame(tmp_path):
    return shardmill.load(tmp_path / "dataset").to_pandas().sort_values("n", ignore_index=True)


def assert_same(actual, expected):
    assert [None if pd.isna(one) else one for one in actual] == [
        None if pd.isna(one) else one for one in expected
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_give_what_pandas_merges(tmp_path, seed):
    rng, start = np.random.default_rng(seed), pd.Timestamp("2024-01-01")
    rows = pd.DataFrame({
        "n": np.arange(3000),
        "a": pd.array(rng.integers(-20, 20, 3000), "Int64"),
        "b": rng.choice(["x", "yy", "a rather long name", "é"], 3000),
        "at": start + pd.to_timedelta(rng.integers(0, 200, 3000) * 30, "min"),
    })  # fmt: skip
    rows.loc[rng.random(3000) < 0.05, "a"] = None
    table = rows[["a", "b"]].dropna().drop_duplicates().sample(frac=0.7, random_state=seed)
    table = table.assign(
        v=rng.integers(2**60, size=len(table)), w=[f"w{n}" * (n % 9 + 1) for n in range(len(table))]
    )
    hourly = (
        rows[["b", "at"]].drop_duplicates().sample(frac=0.2, random_state=seed).rename(columns={"at": "t"})
    )
    hourly["x"] = np.arange(len(hourly))
    parts = [pa.Table.from_pandas(part, preserve_index=False) for part in (hourly[:70], hourly[70:])]
    written(tmp_path, "sky1", parts[0])
    written(tmp_path, "sky2", parts[1])
    as_of = {"time": "t", "by": "at", "delay": "1h", "within": "3h"}
    lookups = {
        "p": {"source": str(written(tmp_path, "p", table.to_csv(index=False))), "key": ["a", "b"]},
        "sky": {"source": "sky*.parquet", "key": "b", "as_of": as_of},
        "ever": {"source": "sky*.parquet", "key": "b", "as_of": {"time": "t", "by": "at"}},
    }
    settings = {
        "range_size": 4096,
        "output": {"shard_size": 40_000, "layout": ("blocks", "rows", "csv")[seed]},
    }
    convert(
        tmp_path, rows.to_csv(index=False), request={"workers": 1 + seed % 2}, lookups=lookups, **settings
    )

    actual, expected = as_frame(tmp_path), rows.merge(table.astype({"v": "Int64"}), how="left")
    assert list(actual) == [*rows, "p_v", "p_w", "sky_x", "ever_x"]
    assert_same(actual["p_v"], expected["v"])
    assert_same(actual["p_w"], expected["w"])
    for name, delay, within in (("sky_x", "1h", pd.Timedelta("3h")), ("ever_x", "0h", None)):
        left = rows.assign(t=rows["at"] - pd.Timedelta(delay)).sort_values("t")
        merged = pd.merge_asof(left, hourly.sort_values("t"), on="t", by="b", tolerance=within)
        assert_same(actual[name], merged.sort_values("n")["x"])


def keyed(values, type_):
    return pa.table({"shop": pa.array(values, type_), "v": range(len(values))})


BIG = 2**53
DAY = date(2024, 5, 1)


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("7\n8", "shop,v\n7.0,0\n8.5,1\n", [0, None]),
        ("7.0\n7.5\n-0.0", "shop,v\n7,0\n0,1\n", [0, None, 1]),
        ("1\n5\n-3\n2\n4294967297", "shop,v\n1,0\n2,1\n", [0, None, None, 1, None]),
        (f"{2**63 - 1}\n{-(2**63)}\n-1", keyed([2**63 - 1], pa.int64()), [0, None, None]),
        ("1\n5\n-900\n2", "shop,v\n1,0\n-900,1\n77777,2\n", [0, None, 1, None]),
        ("7\n8", keyed(["7", "x"], pa.string()), [0, None]),
        ("7.0\n7.5\n1e12", "shop,v\n7,0\n7.5,1\n1000000000000,2\nx,3\n", [0, 1, 2]),
        ("7\n007\nx\n7.0\nNA", "shop,v\n7,0\n", [0, None, None, 0, None]),
        ("007\n7\n07", "shop,v\n007,0\n7,1\n", [0, 1, None]),
        ("7\n12", "shop,v\n007,0\n12,1\n", [None, 1]),
        ("1.1\n1.10\nx", "shop,v\n1.1,0\n1.10,1\ny,2\n", [0, 1, None]),
        (f"{BIG}\n{BIG + 1}\n{BIG + 2}", keyed([BIG + 1, BIG], pa.int64()), [1, 0, None]),
        (f"{BIG}\n{BIG + 1}\n{2**63 - 1}", keyed([BIG * 1.0, 2.0**63], pa.float64()), [0, None, None]),
        (f"{BIG + 1}\n{BIG}\nx", keyed([BIG + 1], pa.int64()), [0, None, None]),
        ("0.1\n0.3", keyed([0.1, 0.2], pa.float32()), [0, None]),
        (keyed([0.1, 0.3], pa.float32()).drop("v"), "shop,v\n0.1,0\n", [0, None]),
        ("2024-05-01 00:00:00\n2024-05-01 00:00:01", keyed([DAY], pa.date32()), [0, None]),
        ("2024-05-01T02:00:00+02:00\nnever", "shop,v\n2024-05-01,0\n", [0, None]),
        ("True\nFalse", [{"shop": True, "v": 0}], [0, None]),
        ([{"shop": "7"}, {"shop": None}], keyed([7, None], pa.int8()), [0, None]),
    ],
)
def test_keys_match_by_value(tmp_path, ours, theirs, expected):
    if isinstance(ours, str):
        ours = "shop,n\n" + "".join(f"{key},0\n" for key in ours.splitlines())
    assert joined(tmp_path, ours, theirs).column("s_v") == expected


def test_codes_that_look_like_decimals_are_not_compared_as_numbers(tmp_path):
    files = "n,shop\n0,428.0\n1,1.10\n", "shop,v\n428,0\n428.0,1\n1.1,2\n1.10,3\nV01,4\n"
    with pytest.raises(DataError, match=r'such as "428.0", .* set columns.shop.type: string'):
        joined(tmp_path, *files)
    assert joined(tmp_path, *files, columns={"shop": {"type": "string"}}).column("s_v") == [1, 3]


@pytest.mark.parametrize(
    "settings",
    [
        {"columns": {"shop": {"vocabulary": True}}},
        {"columns": {"shop": {"hash": 100}}},
        {"columns": {"shop": {"expr": "value + 100"}}},
        {"vectors": {"x": ["n", "shop"]}},
        {"rename": {"shop": "store"}},
        {"drop": ["shop"]},
        {"select": ["n"]},
        {"unique": ["n"]},
    ],
)
def test_a_key_is_the_cell_whatever_becomes_of_its_column(tmp_path, settings):
    data = joined(tmp_path, **settings)
    assert data.column("s_kind") == ["cafe", "bar", None, None, "deli"]
    assert data.manifest.sources[0].lookups["s"].unmatched == 2
    served = shardmill.load(data.uri).parse_records([{"n": 1, "shop": 2}], columns=["s_staff"])
    assert served["s_staff"].tolist() == [5]


def test_labels_and_scale_come_before_a_lookup(tmp_path):
    assert joined(tmp_path, "n,shop\n0,0\n", columns={"shop": {"offset": 2}}).column("s_kind") == ["cafe"]
    labelled = {"columns": {"shop": {"labels": {"one": 1}}}, "destination": tmp_path / "labelled"}
    assert joined(tmp_path, "n,shop\n0,one\n", **labelled).column("s_kind") == ["bar"]


def test_looked_up_columns_are_like_any_other(tmp_path):
    table = "shop;tags;staff;area;size\n1;a|b;3;1,5;S\n2;b;5;2,5;L\n3;;0;0,5;S\n"
    data = joined(
        tmp_path,
        table=table,
        lookup={"csv": {"delimiter": ";"}, "columns": {"tags": {"separator": "|"}}},
        columns={"s_tags": {"vocabulary": True}, "s_area": {"scale": 2}, "s_staff": {"if_missing": "drop"}},
        where="s_staff > 0",
        derive={"large": "s_size = 'L'"},
        drop=["s_size"],
        vectors={"x": ["s_staff", "s_area"]},
        split_by=["s_size"],
        splits={"train": ["S", "L"]},
    )
    assert data.rows() == [
        {"n": 0, "shop": 2, "s_tags": [2], "s_staff": 5.0, "s_area": 5.0, "large": True},
        {"n": 1, "shop": 1, "s_tags": [3, 2], "s_staff": 3.0, "s_area": 3.0, "large": False},
    ]
    assert data.manifest.dropped == {"if_missing": 2, "where": 1}


def test_keys_can_be_derived_and_come_from_earlier_lookups(tmp_path):
    written(tmp_path, "shops", SHOPS)
    written(tmp_path, "tax", "name,day,rate\nCAFE,2024-05-01,7\nBAR,2024-05-01,19\n")
    lookups = {
        "s": {"source": "shops.csv", "key": "shop", "take": "kind"},
        "tax": {"source": "tax.csv", "key": ["name", "day"], "by": ["upper", "day"]},
    }
    derive = {"day": "date_trunc('day', \"at\")", "upper": "upper(s_kind)", "twice": "2 * tax_rate"}
    rows = "at,shop\n2024-05-01 10:00,2\n2024-05-01 23:59,1\n2024-05-02 00:00,1\n"
    data = convert(
        tmp_path, rows, lookups=lookups, derive=derive, where="tax_rate > 0", drop=["day", "upper"]
    )
    assert data.column("twice") == [14, 38]
    served = shardmill.load(data.uri).parse_csv("2024-05-01 12:00,1", columns=["twice"])
    assert served["twice"].tolist() == [38]
    with pytest.raises(SpecError, match=r'lookups.tax goes by "s_kind", which is not there yet'):
        convert(tmp_path, rows, lookups=dict(reversed(lookups.items())), derive=derive, destination="other")


def test_as_of_includes_both_bounds_and_sees_no_future(tmp_path):
    times = ["10:59:59.999999", "11:00:00", "14:00:00", "14:00:00.000001", "20:59:59", "21:00:00"]
    rows = "n,t\n" + "".join(f"0,2024-05-01 {time}\n" for time in times) + "0,\n"
    table = "t,v\n2024-05-01 20:00,2\n2024-05-01 10:00,1\n"
    as_of = {"key": [], "as_of": {"time": "t", "delay": "1h", "within": "3h"}}
    assert joined(tmp_path, rows, table, as_of).column("s_v") == [None, 1, 1, None, None, 2, None]


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (1000, 1), (1, 10**9), (1.0, 1000)])
def test_unix_times_are_compared_whatever_their_units(tmp_path, ours, theirs):
    rows = "n,t\n" + "".join(f"0,{(1_700_000_000 + t) * ours}\n" for t in (59, 60, 180, 181, 1060))
    table = "t,v\n" + "".join(f"{(1_700_000_000 + t) * theirs},{t}\n" for t in (0, 1000))
    as_of = {"key": [], "as_of": {"time": "t", "delay": "1m", "within": "2m"}}
    assert joined(tmp_path, rows, table, as_of).column("s_v") == [None, 0, 0, None, 1000]


@pytest.mark.parametrize(
    ("ours", "theirs", "advice"),
    [
        ("2024-05-01", (20240430, 20240502), {"lookups.s.columns.t.format": "%Y%m%d"}),
        ("2024-05-01", (1714521600, 1714521601), {"derive.u": 'epoch("t")'}),
        (86400, ("1970-01-02", "1970-01-03"), {"derive.u": 'make_timestamp(1000000 * "t")'}),
    ],
)
def test_timestamps_are_not_compared_with_numbers(tmp_path, ours, theirs, advice):
    files = f"shop,t\n1,{ours}\n", "shop,t,v\n1,{},1\n1,{},2\n".format(*theirs), {"as_of": {"time": "t"}}
    with pytest.raises(SpecError, match=r'lookups.s.as_of compares "t"') as raised:
        joined(tmp_path, *files)
    assert next(iter(advice.values())) in str(raised.value)
    by = {"lookups.s.as_of.by": "u"} if "derive.u" in advice else {}
    assert joined(tmp_path, *files, **advice, **by).column("s_v") == [1]


def test_a_column_that_only_some_files_have_is_not_passed_over(tmp_path):
    written(tmp_path, "shops/a", "shop,v\n1,5\n")
    written(tmp_path, "shops/b", "shop,v,w\n2,6,7\n")
    lookups = {"s": {"source": "shops", "key": "shop"}}
    with pytest.raises(DataError, match=r'a.csv: it lacks the column "w". Set allow.absent_columns'):
        convert(tmp_path, SALES, lookups=lookups)
    data = convert(tmp_path, SALES, lookups=lookups, allow={"absent_columns": True})
    assert data.column("s_w") == [7, None, None, None, None]


def test_a_repeated_key_stops_the_build_and_shows_both_lines(tmp_path):
    written(tmp_path, "shops/a", "shop,v\n,0\n,0\n7,1\n")
    written(tmp_path, "shops/b", "shop,v\n8,2\n\n7.0,3\n")
    with pytest.raises(
        DataError, match=r'(?s)key 7.0 .*a.csv, .*\(line 4\): "7,1".*b.csv, .*\(line 4\): "7.0,3"'
    ):
        convert(tmp_path, SALES, lookups={"s": {"source": "shops", "key": "shop"}})
    table = "shop,t,v\n1,2024-05-01,1\n2,2024-05-01,2\n1,2024-05-02,3\n1,2024-05-01 00:00,4\n"
    with pytest.raises(DataError, match=r"(?s)twice.*\(line 2\).*\(line 5\)"):
        joined(tmp_path, "shop,t\n1,2024-06-01\n", table, {"as_of": {"time": "t"}})
    assert not (tmp_path / "dataset/versions").exists()


def test_a_table_in_which_nothing_matches_stops_the_build(tmp_path):
    with pytest.raises(
        DataError, match=r'nothing for 5 of 5 rows .*"S1" first.*{lookup: s, max_unmatched: 1}'
    ):
        joined(tmp_path, table="shop,v\nS1,1\n")
    gate = {"lookup": "s", "max_unmatched": 1}
    assert joined(tmp_path, table="shop,v\nS1,1\n", gates=[gate]).column("s_v") == [None] * 5


def test_unmatched_rows_are_counted_shown_and_gated(tmp_path):
    data = joined(tmp_path, gates=[{"max_unmatched": 0.4}])
    assert "lookups.s finds nothing for 2 of 5 rows (such as 9, missing)" in data.notes
    with pytest.raises(
        GateError, match=r"finds nothing for 1 of 2 rows .*a share of 0.5; max_unmatched is 0.4"
    ):
        shardmill.convert(upload(tmp_path, "n,shop\n5,1\n6,77\n"), to=data.uri)
    shardmill.approve(data.uri)
    assert [one.lookups["s"].examples for one in shardmill.load(data.uri).manifest.sources] == [
        ("9", "missing"),
        ("77",),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"rows": "shop,s_kind\n1,x\n"},
            'adds the column "s_kind", but there is one already. Set rename.s_kind',
        ),
        ({"derive": {"s_kind": "1"}}, "already under derive"),
        ({"lookup": {"key": "shp"}}, 'lookups.s: .*shops.csv has no column "shp". Did you mean shop'),
        ({"lookup": {"take": "knd"}}, 'has no column "knd"'),
        ({"lookup": {"by": "shp"}}, 'lookups.s needs the column "shp", but there is none. Did you mean shop'),
        ({"lookup": {"by": ["n", "shop"]}}, "as many columns as key"),
        ({"lookup": {"source": "nowhere.csv"}}, "lookups.s: there is no file at .*nowhere.csv"),
        ({"lookup": {"columns": {"kind": {"hash": 9}}}}, "belongs under the dataset's own columns"),
        ({"lookup": {"as_of": {"time": "kind", "by": "n"}}}, "as_of.time is a string"),
        ({"table": "shop,v\n"}, 'has no row with a value in "shop"'),
        ({"table": "shop,v\n1,2\n2,3\n3,4,5\n"}, "(?s)lookups.s: .*line 4.*go under lookups.s"),
        ({"limits": {"lookup_size": 100}}, "more than limits.lookup_size, 100B"),
        ({"vectors": {"x": ["s_kind"]}}, "s_kind is a string, but its vector holds float32"),
    ],
)
def test_mistakes_are_named(tmp_path, changes, message):
    with pytest.raises((SpecError, DataError), match=message):
        joined(tmp_path, **changes)


def test_the_advice_on_a_collision_and_on_bad_rows_works(tmp_path):
    table, budget = "shop,kind\n1,bar\n2,cafe\n3,deli,5\n", {"lookups.s.bad_rows.max": 1}
    data = joined(tmp_path, "shop,s_kind\n1,x\n", table, rename={"s_kind": "own_s_kind"}, **budget)
    assert data.rows() == [{"shop": 1, "own_s_kind": "x", "s_kind": "bar"}]
    assert 'left out, as bad or with no value in "shop": 1 row' in data.notes


def test_types_come_from_all_of_a_large_packed_table(tmp_path):
    lines = [f"{n},{n}" for n in range(300_000)]
    lines[222_222] = "222222,0.5"
    (tmp_path / "shops.csv.gz").write_bytes(gzip.compress("\n".join(["shop,v", *lines]).encode(), 1))
    lookups = {"s": {"source": "shops.csv.gz", "key": "shop"}}
    assert convert(tmp_path, "shop,n\n222222,0\n299999,0\n", lookups=lookups).column("s_v") == [0.5, 299_999]


def test_a_table_among_the_uploads_is_no_upload_and_paths_start_from_the_spec(tmp_path):
    written(tmp_path, "data/shops", SHOPS)
    written(tmp_path, "data/sales", SALES)
    spec = written(
        tmp_path, "data/.spec.yaml", "source: '*.csv'\nlookups:\n  s: {source: shops.csv, key: [shop]}"
    )
    assert "s_staff" in (shown := command("inspect", "--spec", spec))
    assert "lookups.s finds nothing for 2 of 5 rows" in shown
    assert "Rows      about 5" in command("plan", "--spec", spec, "--to", "dataset")
    assert not (tmp_path / "dataset/lookups").exists()
    assert shardmill.convert(spec=spec, to="dataset").rows == 5


def test_a_file_can_be_looked_up_in_itself(tmp_path):
    staff = written(tmp_path, "staff", "id,boss,name\n1,,Ada\n2,1,Bo\n")
    lookups = {"boss": {"source": str(staff), "key": "id", "by": "boss", "take": "name"}}
    assert convert(tmp_path, staff, lookups=lookups).column("boss_name") == [None, "Ada"]


def test_the_table_comes_with_the_ids_that_rows_have(tmp_path):
    table = "id,tags,staff,since\n1,a|b,3,2024-05-01\n2,b,5,\n8,c,1,\n"
    columns = {
        "shop": {"vocabulary": True},
        "s_tags": {"separator": "|", "vocabulary": True},
        "s_staff": {"expr": "value * 2"},
    }
    data = joined(tmp_path, table=table, lookup={"key": "id", "by": "shop"}, columns=columns)
    dataset = shardmill.load(data.uri)
    shops, tags = list(dataset.vocabulary("shop")), list(dataset.vocabulary("s_tags"))
    assert dataset.lookup("s").to_pydict() == {
        "shop": [shops.index("1"), shops.index("2"), 1],
        "s_id": [1, 2, 8],
        "s_tags": [[tags.index("a"), tags.index("b")], [tags.index("b")], [1]],
        "s_staff": [6, 10, 2],
        "s_since": [datetime(2024, 5, 1, tzinfo=UTC), None, None],
    }


def test_numbers_that_spell_dates_need_a_format_for_a_length_of_time(tmp_path):
    (table := tmp_path / "prices.csv").write_text("day,price\n20240101,1\n20240131,2\n")
    source, dated = "day,n\n20240120,1\n20240201,2\n", {"columns": {"day": {"format": "%Y%m%d"}}}
    lookup = {"source": str(table), "key": [], "as_of": {"time": "day", "within": "3d"}}
    with pytest.raises(SpecError, match=r'Set lookups\.p\.columns\.day\.format: "%Y%m%d"'):
        convert(tmp_path, source, lookups={"p": lookup})
    assert convert(tmp_path, source, lookups={"p": lookup | dated}, **dated).column("p_price") == [None, 2]


@pytest.mark.parametrize(
    ("ours", "theirs", "expr"),
    [
        (20240120, (2024, 2025), "t // 10000"),
        (1705708800, (20240101, 20240131), "strftime(make_timestamp(1000000 * t), '%Y%m%d')::INT"),
    ],
)
def test_years_and_dates_in_digits_are_not_compared_with_longer_numbers(tmp_path, ours, theirs, expr):
    files = f"shop,t\n1,{ours}\n", "shop,t,v\n1,{},1\n1,{},2\n".format(*theirs)
    with pytest.raises(SpecError, match="rows would see the future"):
        joined(tmp_path, *files, {"as_of": {"time": "t"}})
    data = joined(tmp_path, *files, {"as_of": {"time": "t", "by": "u"}}, derive={"u": expr})
    assert data.column("s_v") == [1]

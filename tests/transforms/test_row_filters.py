"""`if_missing`, `where`, `downsample` and `lineage`, and the counts of what they leave out."""

import gzip
import io
import json
from collections import Counter
from pathlib import Path
from statistics import mean, variance

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.build.converting.writer import UnitWriter
from shardmill.errors import DataError, GateError, ProofError, SpecError
from shardmill.schema.specs import load_spec
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload

FARES = "id,fare,city,label\n1,2.5,Oslo,1\n2,0,Oslo,0\n3,,Rome,1\n4,7,test,0\n5,9,Rome,NA\n6,4,Rome,0\n"
CLEAN = {"where": "fare > 0 AND city <> 'test'", "columns": {"label": {"if_missing": "drop"}}}
THINNED = {"where": "label = 0", "keep": 0.25}


def clicks(start, stop):
    return "id,label\n" + "".join(f"{n},{int(n % 10 == 0)}\n" for n in range(start, stop))


@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_dropped_rows_are_counted_by_reason_everywhere(tmp_path, layout):
    dataset = in_order(tmp_path, FARES, **CLEAN, output={"layout": layout})
    assert dataset.column("id") == [1, 6]
    stored = json.loads(Path(dataset.uri, "latest.json").read_text())
    (source,) = stored["sources"]
    assert (source["records"], source["rows"], source["dropped"]) == (6, 2, {"if_missing": 1, "where": 3})
    assert source["rejected_rows"] == 0
    for name in ("show", "verify"):
        assert "4 dropped (3 by where, 1 by if_missing)" in command(name, dataset.uri)
    assert "Dropped  3 by where, 1 by if_missing, of 6 records" in command(
        "convert", upload(tmp_path, FARES.replace("2.5", "3.5")), "--to", dataset.uri
    )
    assert shardmill.versions(dataset.uri)[0].dropped == {"where": 6, "if_missing": 2}


def test_statistics_and_vocabularies_are_of_the_kept_rows(tmp_path):
    columns = {"city": {"vocabulary": {}}}
    dataset = convert(tmp_path, FARES, where="fare < 5 AND city <> 'Rome'", columns=columns)
    assert shardmill.load(dataset.uri).vocabulary("city") == [None, None, "Oslo"]
    assert shardmill.load(dataset.uri).statistics["fare"].mean == 1.25


def test_a_missing_value_can_make_a_bad_row(tmp_path):
    columns = {"*": {"if_missing": "reject"}, "fare": {"if_missing": "keep"}}
    with pytest.raises(DataError, match=r'line 6\): column "label": its value is missing'):
        convert(tmp_path, FARES, columns=columns)
    dataset = in_order(tmp_path, FARES, columns=columns, bad_rows={"max": 1})
    assert (dataset.column("id"), [reject.line for reject in dataset.rejects()]) == ([1, 2, 3, 4, 6], [6])
    assert "10 rows" in command("convert", upload(tmp_path, FARES.replace("2.5", "3.5")), "--to", dataset.uri)


def test_a_glob_judges_stored_columns_and_a_name_any(tmp_path):
    columns = {"*": {"if_missing": "drop"}, "label": {"if_missing": "drop"}}
    dataset = in_order(
        tmp_path, FARES, columns=columns, select=["id", "city"], derive={"inverse": "nullif(id, 1)"}
    )
    assert dataset.column("id") == [2, 3, 4, 6]


@pytest.mark.parametrize("action", ["drop", "reject"])
def test_a_marker_is_missing_only_under_the_settled_type(tmp_path, monkeypatch, action):
    monkeypatch.setattr("shardmill.sources.csv.probe._SAMPLES", 0)
    monkeypatch.setattr("shardmill.sources.csv.probe._HEAD_CELLS", 20)
    text = "id,code\n1,NA\n" + "2,5\n" * 200 + "3,EU\n"
    dataset = in_order(tmp_path, text, columns={"code": {"if_missing": action}}, range_size=100)
    assert (dataset.manifest.rows, dataset.column("code")[0]) == (202, "NA")


def test_a_dropped_row_still_decides_types_and_needs_no_split(tmp_path):
    text = "n,x,part\n1,1,a\n2,0.5,other\n3,3,b\n"
    settings = {"splits": {"train": ["a"], "eval": ["b"]}, "split_by": ["part"]}
    dataset = convert(
        tmp_path, text, where="n <> 2", derive={"y": "(200 - n % 2 * 100)::TINYINT"}, **settings
    )
    assert (dataset.types["x"], dataset.column("n", "train"), dataset.column("y", "eval")) == (
        "float32",
        [1],
        [100],
    )


def test_a_row_on_which_where_fails_is_a_bad_row(tmp_path):
    dataset = in_order(tmp_path, "k,v\na,1\nb,x\nc,0\n", where="v::INT > 0", bad_rows={"max": 1})
    (reject,) = dataset.rejects()
    assert (dataset.column("k"), dataset.manifest.dropped) == (["a"], {"where": 1})
    assert reject.reason.startswith('where fails for v = "x": ')


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "fair > 0"}, 'where: there is no column "fair". Did you mean'),
        ({"where": "fare + 1"}, "where: it gives a float64, where a condition"),
        ({"where": "big", "derive": {"big": "fare > 5"}}, "where: it comes before derive"),
        ({"downsample": {"where": "lable = 0", "keep": 0.5}}, 'downsample.where: there is no column "lable"'),
        ({"downsample": {"keep": 0.5, "weight": "fare"}}, "Set downsample.weight"),
        ({"downsample": {"keep": 0.5}, "splits": {"a": 0.5, "b": 0.5}}, "thins the split train"),
        ({"lineage": True, "rename": {"id": "_offset"}}, 'lineage adds the column "_offset"'),
        ({"unique": ["ids"]}, 'unique names "ids"'),
        ({"unique": ["id"], "gates": [{"unique": "city"}]}, "one unique key"),
    ],
)
def test_mistakes_in_the_spec(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        convert(tmp_path, FARES, **settings)


def test_a_condition_is_checked_when_the_spec_is_read(tmp_path):
    (tmp_path / "spec.yaml").write_text("where: random() < 0.5\n")
    with pytest.raises(SpecError, match="where: random does not follow from the row alone"):
        load_spec(tmp_path / "spec.yaml")


@pytest.mark.parametrize(
    "change",
    [
        {"where": "fare > 1"},
        {"columns": {"label": {"if_missing": "drop"}}},
        {"downsample": THINNED},
        {"unique": ["id"]},
        {"gates": [{"unique": ["id"]}]},
        {"lineage": True},
    ],
)
def test_a_change_needs_a_rebuild(tmp_path, change):
    convert(tmp_path, FARES)
    with pytest.raises(SpecError, match="rebuild=True"):
        convert(tmp_path, FARES, **change)
    assert convert(tmp_path, [], request={"rebuild": True}, **change).manifest.version == 2


def test_mending_a_condition_that_dropped_every_row_needs_a_rebuild(tmp_path):
    fares = upload(tmp_path, FARES)
    assert convert(tmp_path, fares, where="fare > 100").manifest.rows == 0
    for source in (fares, FARES):
        with pytest.raises(SpecError, match=r"where changed .*[Rr]ebuild the dataset"):
            convert(tmp_path, source, where="fare > 5")
    rebuilt = convert(tmp_path, [], request={"rebuild": True}, where="fare > 5")
    assert sorted(rebuilt.column("id")) == [4, 5]


def test_a_gate_limits_the_dropped_share_of_each_upload(tmp_path):
    gated = {**CLEAN, "gates": [{"max_dropped": 0.5}]}
    with pytest.raises(GateError, match=r"4 of 6 records of .* were dropped, a share of 0\.667"):
        convert(tmp_path, [FARES, "id,fare,city,label\n" + "9,1,Oslo,1\n" * 50], **gated)
    assert shardmill.approve(tmp_path / "dataset").rows == 52


def test_a_row_that_is_dropped_without_being_counted_fails_the_proof(tmp_path, monkeypatch):
    add = UnitWriter.add

    def losing(self, records):
        records.faults[0] = records.faults.max()
        add(self, records)

    monkeypatch.setattr(UnitWriter, "add", losing)
    with pytest.raises(ProofError, match="6 records, but 1 rows and 0 rejects, and dropped 4"):
        convert(tmp_path, FARES, **CLEAN)


@pytest.mark.parametrize("key", [{}, {"unique": ["id"]}])
def test_downsampling_thins_only_train_and_its_weight_undoes_it(tmp_path, key):
    shared = {"splits": {"train": 0.5, "eval": 0.5}, "split_by": ["id"], **key}
    whole = convert(tmp_path, clicks(0, 20_000), destination=tmp_path / "whole", **shared)
    dataset = convert(tmp_path, clicks(0, 20_000), downsample=THINNED, **shared)
    assert dataset.types == {"id": "int64", "label": "int64", "weight": "float32"}
    assert {(row["id"], row["weight"]) for row in dataset.rows("eval")} == {
        (n, 1) for n in whole.column("id", "eval")
    }
    before, after = (
        Counter(whole.column("label", "train")),
        Counter((r["label"], r["weight"]) for r in dataset.rows("train")),
    )
    assert (set(after), after[1, 1]) == ({(0, 4), (1, 1)}, before[1])
    assert 4 * after[0, 4] == pytest.approx(before[0], rel=0.06)
    assert dataset.manifest.dropped == {"downsample": before[0] - after[0, 4]}
    swapped = "label,id\n" + "".join(f"{int(n % 10 == 0)},{n}\n" for n in reversed(range(20_000)))
    text = swapped if key else clicks(0, 20_000)  # only a key makes a row's place irrelevant
    again = convert(
        tmp_path, text, destination=tmp_path / "again", range_size=9000, downsample=THINNED, **shared
    )
    assert sorted(again.column("id")) == sorted(dataset.column("id"))


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=3000)
    return file.getvalue()


@pytest.mark.parametrize("form", ["csv", "gzip", "jsonl", "parquet"])
def test_equal_rows_are_thinned_each_by_its_own_chance(tmp_path, form):
    ads = [n % 100 for n in range(20_000)]
    text = "ad,label\n" + "".join(f"{ad},0\n" for ad in ads)
    content = {
        "csv": text,
        "gzip": gzip.compress(text.encode()),
        "jsonl": "".join(f'{{"ad": {ad}, "label": 0}}\n' for ad in ads),
        "parquet": parquet(ad=ads, label=[0] * len(ads)),
    }[form]
    settings = {"downsample": {"where": "label = 0", "keep": 0.1}}
    dataset = in_order(tmp_path, content, **settings)
    kept = dataset.column("ad")
    counts = [kept.count(ad) for ad in range(100)]
    # As for 200 throws with odds of 0.1.
    assert (mean(counts), variance(counts)) == (pytest.approx(20, rel=0.1), pytest.approx(18, rel=0.4))
    cut = in_order(tmp_path / "cut", content, range_size=7000, output={"shard_size": 20_000}, **settings)
    assert cut.column("ad") == kept
    Path(dataset.uri, dataset.manifest.shards[0].path).unlink()
    shardmill.repair(dataset.uri)
    assert Converted.at(dataset.uri).column("ad") == kept


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("settings", [{}, {"drop": ["x"]}, {"columns": {"x": {"type": "float32"}}}])
def test_a_float32_is_one_key_in_every_format(tmp_path, settings, first):
    singles = np.random.default_rng(0).random(50, np.float32)
    files = [
        "n,x\n" + "".join(f"1,{single!s}\n" for single in singles),
        parquet(n=[1] * 50, x=singles),
        *([] if "drop" in settings else ["".join(f'{{"n": 1, "x": {one}}}\n' for one in singles.tolist())]),
    ]
    for content in files[first:] + files[:first]:
        dataset = convert(tmp_path, content, unique=["x"], **settings)
    assert dataset.manifest.rows == 50
    split = {"splits": {"train": 0.5, "eval": 0.5}, "split_by": ["x"], **settings}
    sizes = [convert(tmp_path / str(n), files[n], **split).manifest.split_rows() for n in (0, 1)]
    assert sizes[0] == sizes[1]


def test_lists_of_float32_are_one_key_too_and_more_digits_make_another(tmp_path):
    lists = pa.array([[0.1, 0.7], [0.3]], pa.list_(pa.float32()))
    convert(tmp_path, parquet(x=lists), unique=["x"])
    lines = '{"x": [0.1, 0.7]}\n{"x": [0.123456789]}\n{"x": [0.123456788]}\n'
    assert convert(tmp_path, lines, unique=["x"]).manifest.rows == 4


def test_downsample_sees_values_from_before_any_expr(tmp_path):
    columns, thinned = (
        {"label": {"expr": "1 - value"}},
        {"where": "label = 0 AND odd", "keep": 1e-9, "weight": "w"},
    )
    dataset = in_order(
        tmp_path, clicks(9, 13), columns=columns, derive={"odd": "id % 2 = 1"}, downsample=thinned
    )
    assert dataset.rows() == [
        {"id": 10, "label": 0, "odd": False, "w": 1},
        {"id": 12, "label": 1, "odd": False, "w": 1},
    ]


@pytest.mark.parametrize(("name", "pack"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_lineage_leads_to_the_line(tmp_path, name, pack):
    text = ("\ufeffid,note\r\n" + "".join(f'{n},"é\r\n{n}"\r\n' for n in range(300))).encode()
    path = upload(tmp_path, pack(text), name)
    settings = {
        "lineage": True,
        "where": "id % 3 > 0",
        "range_size": 500,
        "columns": {"*": {"missing": ["?"]}},
    }
    convert(tmp_path, path, **settings)
    shardmill.compact(convert(tmp_path, "id,note\n1000,x\n", **settings).uri)
    rows = [json.loads(line) for line in command("cat", tmp_path / "dataset").splitlines()]
    own = sorted((row for row in rows if row["_source"] == str(path)), key=lambda row: row["_offset"])
    assert [row["id"] for row in own] == [n for n in range(300) if n % 3]
    assert all(text[row["_offset"] :].startswith(b'%d,"' % row["id"]) for row in own)


def test_serving_drops_no_row(tmp_path):
    dataset = convert(tmp_path, FARES, **CLEAN, unique=["id"], downsample=THINNED, lineage=True)
    data = shardmill.load(dataset.uri)
    served = data.parse_csv("id,fare,city\n2,0,test\n2,0,test\n", label="label")
    assert served.keys() == next(iter(data.batches(label="label")))[0].keys()
    assert served["id"].tolist() == [2, 2]
    assert data.parse_csv("id\n2\n", columns=["id", "weight"])["weight"].tolist() == [1]
    assert data.parse_records([{"fare": -1}], columns=["fare"])["fare"].tolist() == [-1]


ROWS = st.lists(
    st.tuples(
        st.none() | st.integers(0, 9),
        st.none() | st.integers(-2, 4),
        st.sampled_from(["x", "a\nb", '"\n1,2,']),
    ),
    max_size=25,
)


@settings(max_examples=20)
@given(
    files=st.lists(ROWS, min_size=1, max_size=3),
    range_size=st.integers(5, 60),
    shard_size=st.sampled_from([150, 10**6]),
)
def test_the_rows_equal_plain_pythons_however_files_are_cut(tmp_path_factory, files, range_size, shard_size):
    folder, seen, expected, dropped = tmp_path_factory.mktemp("cut"), set(), [], Counter()
    texts = []
    for rows in files:
        texts.append("k,v,note\n")
        for key, value, note in rows:
            reason = (
                "if_missing" if value is None else "where" if value < 0 else "unique" if key in seen else None
            )
            if reason:
                dropped[reason] += 1
            else:
                seen |= {key} - {None}
                expected.append((len(texts) - 1, len(texts[-1]), key, value, note))
            texts[-1] += f'{key},{value},"{note.replace(chr(34), 2 * chr(34))}"\n'.replace("None", "")
    dataset = convert(
        folder,
        texts,
        csv={"header": True, "delimiter": ",", "quote": '"'},
        columns={"k": {"type": "int64"}, "v": {"type": "int64", "if_missing": "drop"}},
        where="v >= 0",
        unique=["k"],
        lineage=True,
        range_size=range_size,
        output={"shard_size": shard_size},
    )
    found = [(int(Path(r["_source"]).stem), r["_offset"], r["k"], r["v"], r["note"]) for r in dataset.rows()]
    assert (sorted(found), dataset.manifest.dropped) == (expected, dropped)

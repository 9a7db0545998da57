"""`history` in one build: its values, their types and ids, and what a spec may not ask for."""

import json
import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.errors import DataError, SpecError, UsageError
from shardmill.transforms.history import reducer, stages, streams, timeline
from tests.support.datasets import convert, upload
from tests.support.history import DECLARED, events, expected, raw, stored, text

USER, SHOP = {"by": ["user"]}, {"by": ["shop"]}
RULES = {
    "ever": {**USER, "agg": "count"},
    "visits": {**USER, "agg": "count", "over": 10},
    "priced": {**USER, "agg": "count", "of": "item", "last": 4},
    "spend": {**USER, "agg": "sum", "of": "amount", "over": 7},
    "usual": {**USER, "agg": "mean", "of": "amount", "last": 5, "over": 20},
    "least": {**USER, "agg": "min", "of": "amount", "over": 9},
    "most": {**USER, "agg": "max", "of": "n", "last": 6},
    "before": {**USER, "agg": "last", "of": "item"},
    "seen": {**USER, "agg": "list", "of": "item", "last": 3},
    "paid": {**USER, "agg": "list", "of": "amount", "last": 3},
    "risk": {**SHOP, "agg": "mean", "of": "n", "over": 12, "delay": 5},
    "total": {**SHOP, "agg": "sum", "of": "n", "last": 3, "delay": 5},
    "recent": {**SHOP, "agg": "list", "of": "n", "over": 3},
    "pair": {"by": ["shop", "user"], "agg": "max", "of": "amount"},
}
COUNT = {"order_by": "at", "history": {"visits": {"by": "user", "agg": "count"}}}


def built(tmp_path, files, rules=RULES, order_by=("at", "seq"), columns=None, **settings):
    rules_of_columns = DECLARED | (columns or {})
    sources = [text(rows) for rows in files]
    return convert(tmp_path, sources, order_by=order_by, history=rules, columns=rules_of_columns, **settings)


@pytest.mark.parametrize("order_by", [("at",), ("at", "seq"), ("at", "item", "amount")])
def test_every_result_is_as_defined(tmp_path, order_by):
    files = [events(1, 150), events(2, 100, 30, 90)]
    dataset = built(tmp_path, files, order_by=order_by)
    assert stored(dataset.uri, RULES) == expected(files[0] + files[1], order_by, RULES)
    assert [dataset.types[name] for name in ("ever", "risk", "usual", "seen", "recent", "total")] == [
        *("int64", "float32", "float64", "list<string>", "list<int64>", "int64")
    ]


@pytest.mark.parametrize("layout", ["rows", "csv"])
def test_nothing_depends_on_cutting_or_on_the_order_of_rows(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(stages, "BYTES_PER_BUCKET", 1)
    monkeypatch.setattr(stages, "BYTES_PER_READ", 2000)
    monkeypatch.setattr("shardmill.rounds.slices._LEAST_SLICE", 500)
    monkeypatch.setattr(reducer, "BYTES_AT_ONCE", 1500)
    monkeypatch.setattr(reducer, "_SAMPLED", 3)
    monkeypatch.setattr(timeline, "MOST_COPIED", 1000)
    monkeypatch.setattr(streams, "BYTES_PER_RUN", 8 * 2100 * 70)
    monkeypatch.setattr(reducer, "_FEW_EVENTS", {"rows": 0, "csv": 10**6}[layout])
    rows = events(3, 300)
    mixed = random.Random(0).sample(rows, len(rows))
    output = {"layout": layout, "shard_size": 30_000}
    dataset = built(tmp_path, [mixed[:200], mixed[200:]], range_size=2000, output=output)
    assert stored(dataset.uri, RULES) == expected(rows, ("at", "seq"), RULES)


def test_the_window_is_open_at_its_start_and_closed_at_its_end(tmp_path):
    rules = {"seen": {**USER, "agg": "list", "of": "at", "over": 3, "delay": 2}}
    source = "id,at,user\n" + "".join(f"{at},{at},1\n" for at in range(7))
    found = stored(convert(tmp_path, source, order_by="at", history=rules).uri, rules)
    assert [found[at]["seen"] for at in (1, 2, 6)] == [None, [0], [2, 3, 4]]


def test_a_huge_value_spoils_no_later_window(tmp_path):
    amounts = [0.1, 1.7e308, 1.7e308, 0.2, math.inf, -math.inf, 0.3, 1e-300, 1e100, 0.4, 0.1, 0.2, 0]
    integers = [2**63 - 1, 2**63 - 1, -(2**63), 5, 6] + [0] * 8
    lines = [f"{at},{at},1,{a},{n}\n" for at, (a, n) in enumerate(zip(amounts, integers, strict=True))]
    rules = {name: {**USER, "agg": "sum", "of": of, "last": 2} for name, of in (("s", "amount"), ("t", "n"))}
    settings = {"order_by": "at", "history": rules, "columns": {"amount": {"type": "float64"}}}
    found = stored(convert(tmp_path, "id,at,user,amount,n\n" + "".join(lines), **settings).uri, rules)
    assert [found[at]["s"] for at in range(1, 13)] == [
        *(0.1, 1.7e308, None, 1.7e308, math.inf, None, -math.inf, 0.3, 1e100, 1e100, 0.5, 0.1 + 0.2)
    ]
    assert [found[at]["t"] for at in range(1, 6)] == [2**63 - 1, None, -1, 5 - 2**63, 11]


def test_a_sum_that_overflows_is_missing(tmp_path):
    source = "id,at,user,amount\n1,1,1,3e38\n2,2,1,3e38\n3,3,1,1\n"
    rules, single = {"spend": {**USER, "agg": "sum", "of": "amount"}}, {"amount": {"type": "float32"}}
    found = stored(convert(tmp_path, source, order_by="at", history=rules, columns=single).uri, rules)
    assert (found[1]["spend"], found[3]["spend"]) == (0, None)


def test_a_window_that_would_not_fit_in_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reducer, "BYTES_AT_ONCE", 2400)
    monkeypatch.setattr(reducer, "_SAMPLED", 1)
    monkeypatch.setattr(reducer, "usable_memory", lambda: reducer.PROCESS_MEMORY + 50_000)
    source = "id,at,user\n" + "".join(f"{n},{n},1\n" for n in range(1000))
    with pytest.raises(SpecError, match=r"history\.visits has a window of about \d+ rows of one key"):
        convert(tmp_path, source, **COUNT)
    rules = {"visits": {**USER, "agg": "count", "over": 101}}
    found = stored(convert(tmp_path, source, order_by="at", history=rules).uri, rules)
    assert found == {n: {"visits": min(n, 100)} for n in range(1000)}


def test_sums_are_rounded_once(tmp_path):
    rng = random.Random(0)
    amounts = [
        rng.choice([-1, 1]) * rng.choice([1, 1, rng.random()]) * 2.0 ** rng.choice([0, -53, -106, 53, 200])
        for _ in range(2000)
    ]
    source = "id,at,user,amount\n" + "".join(f"{at},{at},1,{one!r}\n" for at, one in enumerate(amounts))
    rules = {"s": {**USER, "agg": "sum", "of": "amount", "last": 4}}
    dataset = convert(tmp_path, source, order_by="at", history=rules, columns={"amount": {"type": "float64"}})
    assert stored(dataset.uri, rules) == {
        at: {"s": math.fsum(amounts[max(at - 4, 0) : at])} for at in range(2000)
    }


@pytest.mark.parametrize("unit", [1, 1.0, 1000, 10**6, 10**9])
def test_a_number_is_a_unix_time(tmp_path, unit):
    lines = [f"{n},{(1_767_225_600 + 1800 * n) * unit},1\n" for n in range(4)]
    rules = {"visits": {**USER, "agg": "count", "over": "1h"}}
    found = stored(
        convert(tmp_path, "id,at,user\n" + "".join(lines), order_by="at", history=rules).uri, rules
    )
    assert [found[n]["visits"] for n in range(4)] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("clock", "format_"), [("", "%Y%m%d"), ("09", "%Y%m%d%H"), ("235959", "%Y%m%d%H%M%S")]
)
def test_numbers_that_spell_dates_need_a_format_for_a_length_of_time(tmp_path, clock, format_):
    source = "id,at,user\n" + "".join(f"{day},2024{day:04d}{clock},1\n" for day in (101, 131, 201))
    settings = {"order_by": "at", "history": {"visits": {**USER, "agg": "count", "over": "7d"}}}
    with pytest.raises(SpecError, match=f'Set columns.at.format: "{format_}"'):
        convert(tmp_path, source, **settings)
    dated = convert(tmp_path, source, **settings, columns={"at": {"format": format_}})
    assert stored(dated.uri, ["visits"]) == {101: {"visits": 0}, 131: {"visits": 0}, 201: {"visits": 1}}
    assert convert(tmp_path / "in order", source, **COUNT).column("visits") == [0, 1, 2]


def test_keys_stay_apart_though_float32_would_round_them_alike(tmp_path):
    source = "at,user\n1,20000001\n2,20000000\n3,20000001\n"
    assert convert(tmp_path, source, **COUNT, vectors={"dense": ["user"]}).column("visits") == [0, 0, 1]


def test_keys_go_by_value_in_any_format(tmp_path):
    table = {"id": [3], "at": [3], "user": pa.array([7], pa.int32()), "size": pa.array([0.1], pa.float32())}
    pq.write_table(pa.table(table), path := upload(tmp_path, "", "c.parquet"))
    line = upload(tmp_path, json.dumps({"id": 2, "at": 2, "user": 7, "size": 0.1}) + "\n", "b.jsonl")
    rules = {"visits": {"by": ["user", "size"], "agg": "count"}}
    dataset = convert(tmp_path, ["id,at,user,size\n1,1,+7,0.10\n", line, path], order_by="at", history=rules)
    assert stored(dataset.uri, rules) == {n + 1: {"visits": n} for n in range(3)}


@pytest.mark.parametrize("ids", [{"vocabulary": True}, {"hash": 99}])
@pytest.mark.parametrize(
    "items",
    [
        [8, 9, 10, 100],
        [-10, -9, -1, 0],
        ["-21", "-12.5", "9.125", "10.5"],
        ["0a", "19", "1a", "20"],
        ["a10", "a9", "b", None],
    ],
)
def test_a_column_that_becomes_ids_breaks_ties_as_it_would_without_them(tmp_path, ids, items):
    rows = [{"id": n, "at": 1, "user": 1, "item": item} for n, item in enumerate(items)]
    lines = [f"{row['id']},1,1,{row['item']}\n".replace("None", "") for row in rows]
    for own in (lines[::2], lines[1::2]):
        settings = COUNT | {"order_by": ["at", "item"], "columns": {"item": ids}}
        dataset = convert(tmp_path, "id,at,user,item\n" + "".join(own), **settings)
    assert stored(dataset.uri, ["visits"]) == {n: {"visits": n} for n in range(4)}
    assert shardmill.load(dataset.uri).parse_records(rows, earlier=rows)["visits"].tolist() == [0, 1, 2, 3]


def test_a_stream_may_have_many_columns(tmp_path):
    names = [f"v{n}" for n in range(100)]
    rules = {f"last_{name}": {**USER, "agg": "last", "of": name} for name in names}
    first = [n if n % 3 else None for n in range(100)]
    cells = ",".join("" if one is None else str(one) for one in first)
    source = f"id,at,user,{','.join(names)}\n1,1,1,{cells}\n2,2,1{',0' * 100}\n"
    assert (
        list(stored(convert(tmp_path, source, order_by="at", history=rules).uri, rules)[2].values()) == first
    )


def test_rows_keep_their_results_when_they_are_done_again_in_smaller_pieces(tmp_path):
    source = "id,at,user\n" + "".join(f"{n},{n},1\n" for n in range(300))
    derive = {"size": "len(range(CASE WHEN visits % 100 > 90 THEN 1000000 ELSE visits END))"}
    found = stored(convert(tmp_path, source, **COUNT, derive=derive).uri, ["visits", "size"])
    assert found == {n: {"visits": n, "size": 10**6 if n % 100 > 90 else n} for n in range(300)}


def test_a_list_with_no_last_has_a_limit(tmp_path):
    source, rule = "at,user\n" + "".join(f"{n},1\n" for n in range(5000)), {**USER, "agg": "list", "of": "at"}
    with pytest.raises(SpecError, match=r"more than 2,048 values\. Set its last"):
        convert(tmp_path, source, order_by="at", history={"seen": rule | {"over": "1d"}})
    dataset = convert(tmp_path, source, order_by="at", history={"seen": rule | {"over": "1d", "last": 2048}})
    assert shardmill.load(dataset.uri).to_arrow()["seen"][-1].as_py() == list(range(2951, 4999))


def test_history_goes_by_looked_up_columns_in_a_bucket_and_with_several_workers(tmp_path, place):
    (table := tmp_path / "towns.csv").write_text("user,town\n0,a\n1,a\n2,b\n")
    rows, rules = events(7, 120), {"near": {"by": ["home_town"], "agg": "list", "of": "item", "last": 2}}
    lookups = {"home": {"source": str(table), "key": "user"}}
    for some in (rows[:60], rows[60:]):
        dataset = built(
            tmp_path,
            [some[:30], some[30:]],
            rules,
            lookups=lookups,
            destination=place,
            request={"workers": 2},
        )
    whole = expected(
        [row | {"home_town": {0: "a", 1: "a", 2: "b"}.get(row["user"])} for row in rows], ("at", "seq"), rules
    )
    assert stored(dataset.uri, rules) == whole
    served = shardmill.load(dataset.uri).parse_records(raw(rows), ["near"], earlier=raw(rows))["near"]
    assert served.tolist() == [[*(own["near"] or []), "", ""][:2] for own in whole.values()]


def test_rows_count_unless_they_are_left_out_before_history(tmp_path):
    rows = events(4, 200, gaps=0)
    rules = {name: RULES[name] for name in ("ever", "spend", "seen")}
    source = (
        text([*rows, *(row | {"amount": 1.0} for row in rows[:20]), *events(5, 1, gaps=0)]).rstrip() + "x\n"
    )
    settings = {
        "where": "n > 10",
        "unique": "id",
        "bad_rows": {"max": 1},
        "downsample": {"keep": 0.5, "where": "ever > 3"},
        "splits": {"train": 0.7, "test": 0.3},
    }
    dataset = convert(tmp_path, source, order_by="at", history=rules, columns=DECLARED, **settings)
    found, whole = stored(dataset.uri, rules), expected([r for r in rows if r["n"] > 10], ["at"], rules)
    assert found == {id_: whole[id_] for id_ in found}
    assert all(own["ever"] > 3 for id_, own in whole.items() if id_ not in found)
    assert dataset.manifest.dropped["downsample"] == len(whole) - len(found) > 20
    earlier = raw([*rows, *(row | {"amount": 1.0} for row in rows[:20]), rows[0] | {"id": 0, "n": "x"}])
    kept = [row for row in rows if row["id"] in found]
    served = shardmill.load(dataset.uri).parse_records(raw(kept), ["ever", "spend"], earlier=earlier)
    assert served["spend"].tolist() == [found[row["id"]]["spend"] for row in kept]


def test_an_earlier_row_is_bad_by_columns_that_history_does_not_need(tmp_path):
    good = {"at": 1, "user": 1, "n": "1", "kind": "a", "code": "5"}
    rows = [good, good | {"n": "x"}, good | {"kind": "z"}, good | {"code": "five"}, good | {"at": 2}]
    source = "".join(",".join(map(str, line)) + "\n" for line in [good, *(row.values() for row in rows)])
    settings = {
        "columns": {"n": {"type": "int64"}, "kind": {"labels": {"a": 0}}},
        "derive": {"number": "code::INTEGER"},
        "bad_rows": {"max": 3},
    }
    data = shardmill.load(convert(tmp_path, source, **COUNT, **settings).uri)
    assert data.to_arrow()["visits"].to_pylist() == [0, 1]
    bare = [{"at": 1, "user": 1}]
    for earlier in (rows, pa.Table.from_pylist(rows), bare, pa.Table.from_pylist(bare)):
        assert data.parse_records(rows[-1:], ["visits"], earlier=earlier)["visits"].tolist() == [1]
    assert data.parse_records(rows[-1:], ["visits"], earlier=pa.table({}))["visits"].tolist() == [0]
    with pytest.raises(DataError, match='has no key "user"'):
        data.parse_records(rows[-1:], ["visits"], earlier=[{"at": 1}])


def test_results_take_settings_and_feed_expressions(tmp_path):
    source = "id,at,user,amount,item\n1,1,a,10,x\n2,2,a,30,y\n3,3,a,80,x\n4,3,b,5,z\n"
    dataset = convert(
        tmp_path,
        source,
        order_by="at",
        drop=["amount", "hidden"],
        history={
            "visits": {"by": "key", "agg": "count"},
            "spend": {"by": "key", "agg": "mean", "of": "amount"},
            "hidden": {"by": "key", "agg": "max", "of": "amount"},
            "seen": {"by": "key", "agg": "list", "of": "item", "last": 2},
            "before": {"by": "key", "agg": "last", "of": "item"},
        },
        derive={
            "key": "upper(user)",
            "ratio": "amount / spend",
            "level": "CASE WHEN ratio > 3 THEN 'high' ELSE 'low' END",
            "top": "hidden",
            "again": "list_contains(seen, item)",
        },
        columns={
            "amount": {"expr": "value * 2"},
            "visits": {"scale": 0.5},
            "spend": {"if_missing": "drop", "expr": "value + 1"},
            "level": {"vocabulary": True},
            "item": {"hash": 1000},
        },
        vectors={"dense": ["visits", "spend", "before"]},
    )
    data = shardmill.load(dataset.uri)
    found = stored(
        dataset.uri, ["visits", "spend", "ratio", "level", "top", "again", "seen", "before", "item"]
    )
    y, x = found[2].pop("item"), found[3].pop("item")
    assert list(data.vocabulary("level"))[2:] == ["high", "low"]
    assert {id_: list(own.values()) for id_, own in found.items()} == {
        2: [0.5, 21, 3, 3, 20, False, [x], x],
        3: [1, 41, 4, 2, 60, True, [x, y], y],
    }
    rows = [
        {"id": n, "at": n, "user": "a", "amount": a, "item": i}
        for n, a, i in ((1, 10, "x"), (2, 30, "y"), (3, 80, "x"))
    ]
    served = data.parse_records(rows[2:], ["dense", "ratio", "again", "seen"], earlier=rows)
    assert [one[0].tolist() for one in served.values()] == [[1, 41, y], 4, True, [x, y]]


@pytest.mark.parametrize(
    "ids", [{"vocabulary": {"min_count": 2}}, {"vocabulary": {"name": "things"}}, {"hash": 99}]
)
@pytest.mark.parametrize("pad", ["left", "right"])
def test_a_list_shares_the_ids_of_its_column(tmp_path, ids, pad):
    source = "id,at,user,item\n1,1,a,rare\n2,2,a,x\n3,3,a,\n4,4,a,x\n"
    rules = {
        "seen": {**USER, "agg": "list", "of": "item", "last": 5},
        "before": {**USER, "agg": "last", "of": "item"},
    }
    columns = {"item": ids, "seen": {"pad": pad} | (ids if pad == "left" else {})}  # stated again, or not
    dataset = convert(tmp_path, source, order_by="at", history=rules, columns=columns)
    data = shardmill.load(dataset.uri)
    (batch,) = data.batches(batch_size=4, shuffle=False)
    own = batch["item"].tolist()
    lists = [[0] * (5 - n) + own[:n] if pad == "left" else own[:n] + [0] * (5 - n) for n in range(4)]
    assert (batch["seen"].tolist(), batch["before"].tolist()) == (lists, [0, *own[:3]])
    if ids == {"vocabulary": {"min_count": 2}}:
        assert own == [1, 2, 0, 2]
        assert dataset.manifest.read_sources()[0].ids["seen"].unknown == 1
    rows = [
        {"id": n, "at": n, "user": "a", "item": item} for n, item in enumerate(["rare", "x", None, "x"], 1)
    ]
    assert data.parse_records(rows, earlier=rows)["seen"].tolist() == lists


def test_every_reader_pads_a_list_alike(tmp_path):
    rules = {"seen": {**USER, "agg": "list", "of": "at", "last": 3}}
    dataset = convert(
        tmp_path, "at,user\n1,1\n2,1\n3,1\n", order_by="at", history=rules, columns={"seen": {"pad": "left"}}
    )
    data, options = shardmill.load(dataset.uri), {"columns": ["seen"], "masks": True}
    for read in (data.batches, data.tf_dataset):
        (batch,) = read(batch_size=3, shuffle=False, **options)
        values, mask = (np.asarray(one).tolist() for one in batch.values())
        assert (values, mask) == ([[0, 0, 0], [0, 0, 1], [0, 1, 2]], np.greater(values, 0).tolist())


def test_serving_gives_what_training_saw(tmp_path):
    rows = events(6, 200)
    data = shardmill.load(built(tmp_path, [rows], keys="id").uri)
    options = {"columns": list(RULES), "masks": True}
    (trained,) = data.batches(batch_size=200, shuffle=False, **options)
    asked = [{name: row[name] for name in ("at", "seq", "user", "shop")} for row in raw(rows)]
    for earlier in (raw(rows)[::-1], pa.Table.from_pylist(raw(rows))):
        served = data.parse_records(asked, earlier=earlier, decode=False, **options)
        assert served.keys() == trained.keys()
        for name, values in served.items():
            np.testing.assert_array_equal(values, trained[name], name, strict=True)
    assert data.parse_records(asked[:2], ["ever"], earlier=[])["ever"].tolist() == [0, 0]
    assert (
        data.parse_csv(text(rows), ["ever"], earlier=raw(rows))["ever"].tolist() == trained["ever"].tolist()
    )
    assert data.parse_records([{"n": 1}], ["n"])["n"].tolist() == [1]
    with pytest.raises(UsageError, match=r"is made from earlier rows\. Pass those as earlier="):
        data.parse_records(asked, ["ever"])
    with pytest.raises(DataError, match='In earlier: Record 0: column "n"'):
        data.parse_records(asked, ["ever"], earlier=raw([rows[0] | {"n": "x"}]))


@pytest.mark.parametrize(
    ("label", "derive", "of"),
    [("n", {}, "n"), ("big", {"big": "n > 5"}, "n"), ("n", {"twice": "n * 2"}, "twice")],
)
def test_history_of_the_label_states_its_delay(tmp_path, label, derive, of):
    rule = {**USER, "agg": "mean", "of": of}
    settings = {"order_by": "at", "label": label, "derive": derive, "keys": [of] * bool(derive)}
    with pytest.raises(SpecError, match=r"set history\.risk\.delay to a time such as 7d, or to 0"):
        convert(tmp_path, "at,user,n\n1,1,1\n", history={"risk": rule}, **settings)
    assert convert(tmp_path, "at,user,n\n1,1,1\n", history={"risk": rule | {"delay": 0}}, **settings).rows()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order_by": []}, "history needs order_by"),
        ({"order_by": "word"}, "order_by must start with a timestamp or a Unix time"),
        ({"order_by": "when"}, 'needs the column "when"'),
        ({"history": {"x": {**USER, "agg": "sum"}}}, "needs of"),
        ({"history": {"x": {**USER, "agg": "list", "of": "n"}}}, "needs last"),
        ({"history": {"x": {**USER, "agg": "sum", "of": "word"}}}, "sum needs numbers"),
        ({"history": {"x": {**USER, "agg": "sum", "of": "empty"}}}, "Declare columns.empty.type"),
        ({"history": {"n": {**USER, "agg": "count"}}}, '"n", but there is one already'),
        (
            {"history": COUNT["history"] | {"x": {**USER, "agg": "sum", "of": "visits"}}},
            "history.x cannot use",
        ),
        ({"where": "visits > 1"}, 'where cannot use "visits"'),
        ({"derive": {"day": "date_trunc('day', at)"}}, 'If at is a column, write "at"'),
        ({"unique": "visits"}, "unique cannot use"),
        ({"split_by": "visits", "splits": {"a": 0.5, "b": 0.5}}, "split_by cannot use"),
        ({"columns": {"n": {"expr": "value / visits"}}}, "Derive a new column instead"),
        ({"columns": {"visits": {"labels": {"0": "new"}}}}, "reads a cell"),
        ({"label": "user"}, 'A feature is derived from the label "user"'),
    ],
)
def test_a_spec_that_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        convert(tmp_path, "at,user,n,word,empty\n1,1,1,x,\n", **COUNT | settings)


def test_a_file_whose_rows_fail_after_history_is_refused_alone(tmp_path):
    settings = COUNT | {"derive": {"small": "(visits * 100)::TINYINT"}}
    with pytest.raises(DataError, match=r"(?s)0001.csv.*fails for visits = 2"):
        convert(tmp_path, ["at,user\n1,1\n", "at,user\n2,2\n3,2\n4,2\n"], **settings)
    assert len(shardmill.load(tmp_path / "dataset").to_arrow()) == 1

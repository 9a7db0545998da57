"""`expr` and `derive`: their values, their types, their failures, and what they cannot reach."""

import json
import math
import os
import re

import duckdb
import pytest

import shardmill
from shardmill.errors import DataError, SpecError
from shardmill.schema.specs import load_spec
from shardmill.transforms.sql.connection import connection
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.datasets import shardmill as run

TRIPS = "n,fare,city,at,tags\n3,2.5,Oslo,2024-03-01T22:30:00Z,a|b\n,0.1,,2024-12-31 23:59:59,\n-4,10,São,,c\n"
TAGS = {"tags": {"separator": "|"}}
OVERFLOWS = "value * 4611686018427387904"


@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_results_and_their_types(tmp_path, layout):
    expected = {
        "ln(1 + greatest(n, 0))": ("float64", [math.log(4), 0, 0]),
        "least(fare, 5)::FLOAT": ("float32", [2.5, 0.1, 5]),
        "fare * 3": ("float64", [7.5, 0.1 * 3, 30]),
        "(n // 2)::TINYINT": ("int64", [1, None, -2]),
        "n * 1.5": ("float64", [4.5, None, -6]),
        "CASE WHEN n > 0 THEN 'up' ELSE '' END": ("string", ["up", None, None]),
        "upper(CITY) || '_' || n": ("string", ["OSLO_3", None, "SÃO_-4"]),
        "n IS NULL": ("bool", [False, True, False]),
        'hour("at")': ("int64", [22, 23, None]),
        '"at"::DATE + 1': ("timestamp", ["2024-03-02T00:00:00Z", "2025-01-01T00:00:00Z", None]),
        "list_transform(tags, lambda n: n || '!')": ("list<string>", [["a!", "b!"], None, ["c!"]]),
        "[n, 1.0 * n]": ("list<float64>", [[3, 3], [None, None], [-4, -4]]),
        "nullif(n, 3) -- a comment": ("int64", [None, None, -4]),
        "'it''s'": ("string", ["it's"] * 3),
        "1e308 * 10 * n": ("float64", [math.inf, None, -math.inf]),
        "fare / (n - 3)": ("float64", [math.inf, None, 10 / -7]),
        "ln(abs(n) - 3)": ("float64", [-math.inf, None, 0]),
    }
    derive = {f"d{number}": sql for number, sql in enumerate(expected)}
    dataset = in_order(tmp_path, TRIPS, columns=TAGS, derive=derive, output={"layout": layout})
    assert list(dataset.types) == ["n", "fare", "city", "at", "tags", *derive]
    assert {sql: (dataset.types[name], dataset.column(name)) for name, sql in derive.items()} == expected


def test_an_infinite_result_gets_a_note_whose_advice_works(tmp_path):
    source, columns = "a,b,c\n1,2,inf\n1,0,1\n", {"a": {"expr": "ln(b)"}}
    (note,) = convert(tmp_path, source, derive={"d": "a / b", "e": "b"}, columns=columns).manifest.notes
    assert 'infinite results in "a", "d".' in note
    mended = convert(tmp_path, [], request={"rebuild": True}, derive={"d": "a / nullif(b, 0)"})
    assert mended.column("d") == [0.5, None]
    assert not any("infinite" in note for note in mended.manifest.notes)


def test_every_expression_sees_the_values_from_before_any_expr(tmp_path):
    columns = {"a": {"expr": "value + b", "scale": 10}, "b": {"expr": "a * 100"}, "d": {"expr": "-value"}}
    derive = {"c": "a + b", "helper": "c * 2", "d": "helper + 1"}
    dataset = in_order(tmp_path, "a,b\n1,2\n", columns=columns, derive=derive, drop=["helper"])
    assert dataset.rows() == [{"a": 12, "b": 1000, "c": 12, "d": -25}]


def test_names_and_cells_stay_data(tmp_path):
    text = 'A,a,"x""); DROP TABLE t; --",old,value\n1,2,3,4,"\'); SELECT 1; --"\n'
    derive = {"big": "A", "small": "a", "odd": '"x""); DROP TABLE t; --" + old + new', "it's": "value"}
    row = in_order(
        tmp_path, text, derive=derive, rename={"old": "new"}, csv={"header": True, "delimiter": ","}
    ).rows()[0]
    assert [row[name] for name in derive] == [1, 2, 11, "'); SELECT 1; --"]


def test_a_dropped_column_keeps_its_type_for_later_uploads(tmp_path):
    settings = {"derive": {"half": "n // 2"}, "drop": ["n"]}
    assert in_order(tmp_path, "n,k\n5,a\n", **settings).rows() == [{"k": "a", "half": 2}]
    with pytest.raises(DataError, match="does not fit the published type, int64"):
        in_order(tmp_path, "n,k\n5.5,a\n", **settings)
    with pytest.raises(DataError, match='lacks the column "n"'):
        in_order(tmp_path, "k,m\na,1\n", **settings)
    assert in_order(tmp_path, "k,n\nb,\n", **settings).column("half") == [2, None]


def test_derived_columns_take_settings(tmp_path):
    columns = {"f": {"type": "float32", "scale": 2}, "i": {"type": "int32"}, "d": {"default": 7}}
    derive = {"f": "n / 4", "i": "n / 2", "d": "nullif(n, 2)"}
    dataset = in_order(tmp_path, "n\n2\n3\n", columns=columns, derive=derive, bad_rows={"max": 1})
    assert (dataset.types["f"], dataset.rows()) == ("float32", [{"n": 2, "f": 1, "i": 1, "d": None}])
    assert "for n = 3: its result does not fit int32" in dataset.rejects()[0].reason
    assert next(shardmill.load(dataset.uri).batches())["d"].tolist() == [7]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        (OVERFLOWS, "Overflow"),
        ("1 // (value - 2)", "(1 // (value - 2)). Change columns.n.expr. TRY"),
        ("('1' || repeat('x', value // 2))::INT", "Could not convert string '1x'"),
        ("CASE WHEN value > 1 THEN 'infinity' ELSE '2020-01-01' END::TIMESTAMP", "does not fit timestamp"),
        ("[nullif(value, 2)]", "does not fit list<int64>"),
    ],
)
def test_a_row_on_which_it_fails_is_a_bad_row_with_its_reason(tmp_path, sql, reason):
    text, columns = "n,k\n0,a\n2,b\n1,c\n", {"n": {"expr": sql}}
    with pytest.raises(DataError, match=rf"line 3.*fails for value = 2: .*{re.escape(reason)}"):
        in_order(tmp_path, text, columns=columns)
    dataset = in_order(tmp_path, text, columns=columns, bad_rows={"max": 1})
    assert (dataset.column("k"), [reject.text for reject in dataset.rejects()]) == (["a", "c"], ["2,b"])
    assert "bad rows set aside: 1" in dataset.notes


def far_down(last, first="2"):
    """A file whose samples do not show one row."""
    return "n,k\n" + f"{first},a\n" * 700_000 + f"{last},b\n" + f"{first},a\n" * 100_001


def test_a_failure_under_a_guessed_type_refuses_nothing(tmp_path):
    dataset = convert(tmp_path, far_down("0.5"), columns={"n": {"expr": OVERFLOWS}}, select=["n"])
    assert (dataset.types["n"], dataset.manifest.rows) == ("float64", 800_002)
    assert shardmill.load(dataset.uri).statistics["n"].min == 2**61


def test_an_expression_that_suits_only_the_settled_type_is_taken(tmp_path):
    dataset = convert(tmp_path, far_down("word"), columns={"n": {"expr": "upper(value)"}}, select=["n"])
    assert shardmill.load(dataset.uri).statistics["n"].commonest == {"2": 800_001, "WORD": 1}


def test_a_row_that_fails_is_still_evidence_of_types(tmp_path):
    dataset = in_order(tmp_path, "n,m\n0,1\n2,1.5\n", columns={"n": {"expr": OVERFLOWS}}, bad_rows={"max": 1})
    assert dataset.types["m"] == "float32"


def test_a_source_that_fails_too_often_holds_back_no_other(tmp_path):
    with pytest.raises(DataError, match=r"0001.csv.*line 700002"):
        convert(tmp_path, ["n,k\n1,a\n", far_down("2", "0")], columns={"n": {"expr": OVERFLOWS}})
    dataset = Converted.at(tmp_path / "dataset")
    assert (dataset.column("n"), shardmill.load(dataset.uri).statistics.rows) == ([2**62], 1)


def test_split_by_follows_a_result_as_it_would_a_column_of_the_same_values(tmp_path):
    shares = {"train": 0.5, "eval": 0.5}
    text = "id,user\n" + "".join(f"{n},{'Uu'[n % 2]}{n // 4}\n" for n in range(200))
    plain = "id,user,group\n" + "".join(f"{n},u{n // 4},{n // 4}\n" for n in range(200))
    for key in ("user", "group"):
        settings = {"columns": {"user": {"expr": "lower(value)"}}, "derive": {"group": "id // 4"}}
        computed = in_order(tmp_path / key, text, splits=shares, split_by=key, **settings)
        expected = in_order(tmp_path / f"plain-{key}", plain, splits=shares, split_by=key)
        assert computed.column("id", "eval") == expected.column("id", "eval")
    by_value = {"splits": {"train": ["0"], "eval": ["1"]}, "split_by": "odd", "derive": {"odd": "id % 2"}}
    assert in_order(tmp_path, text, drop=["odd"], **by_value).column("id", "eval") == list(range(1, 200, 2))


def test_an_expression_moves_no_row_of_a_whole_row_split(tmp_path):
    text, shares = "n,m\n" + "".join(f"{n},1\n" for n in range(100)), {"train": 0.5, "eval": 0.5}
    before = in_order(tmp_path, text, splits=shares).column("n", "eval")
    settings = {"columns": {"m": {"expr": "value + 0.5"}}, "derive": {"d": "n + 1"}}
    assert (
        in_order(tmp_path, [], request={"rebuild": True}, splits=shares, **settings).column("n", "eval")
        == before
    )


@pytest.mark.parametrize(
    "changed",
    [
        {"columns": {"n": {"expr": "value + 2"}}},
        {"columns": {}},
        {"derive": {"d": "n * 3"}},
        {"derive": {"d": "n * 2", "e": "1"}},
        {"derive": {}},
        {"drop": ["d"]},
        {"columns": {"n": {"expr": "value + 1", "type": "float64"}}},
        {"columns": {"n": {"expr": "value + 1"}, "d": {"hash": 9}}},
    ],
)
def test_changing_one_needs_a_rebuild(tmp_path, changed):
    settings = {"columns": {"n": {"expr": "value + 1"}}, "derive": {"d": "n * 2"}}
    convert(tmp_path, "n,k\n1,a\n", **settings)
    with pytest.raises(SpecError, match="rebuild=True"):
        convert(tmp_path, "n,k\n2,a\n", **settings | changed)
    assert convert(tmp_path, [], request={"rebuild": True}, **settings | changed).manifest.version == 2


@pytest.mark.parametrize(
    ("sql", "message", "points_at"),
    [
        ("1 + lnn(n)", "no function lnn. Did you mean ln?", "lnn"),
        ("ln(n + ) * 2", "syntax error", None),
        ("1 + (SELECT 1)", "a subquery is not allowed", None),
        ("n FROM 'a.csv'", "one expression", None),
        ("n; SELECT 2", "one expression", None),
        ("n, n", "one expression", None),
        ("n AS m", "one expression", None),
        ("n UNION SELECT 1", "one expression", None),
        ("", "", None),
        ("*", "is not allowed", None),
        ("$1", "a parameter", None),
        ("'é' || sum(n)", "sum works on many rows", "sum"),
        ("geomean(n)", "avg works on many rows", "geomean"),
        ("row_number() OVER ()", "a window", "row_number"),
        ("unnest([1, 2])", "unnest", None),
        ("read_text('a.csv')", "read_text works on many rows or on files", "read_text"),
        ("n + random()", "chance", "random"),
        ("now()", "the clock", "now"),
        ("current_date", "the clock", "current_date"),
        ("age(DATE '2020-01-01')", "the clock", "age"),
        ("ago(INTERVAL 1 DAY)", "the clock", "ago"),
        ("current_setting('threads')", "a setting", "current_setting"),
        ("hour(n::TIMESTAMPTZ)", "a time zone", "TIMESTAMPTZ"),
        ("hour(n::TIMESTAMP WITH TIME ZONE)", "a time zone", None),
        ("hour(to_timestamp(n))", "a time zone", "to_timestamp"),
        ("hash(n)", "another release", "hash"),
    ],
)
def test_what_is_not_allowed_is_refused_when_the_spec_is_read(tmp_path, sql, message, points_at):
    (spec := tmp_path / "spec.yaml").write_text(f'derive: {{d: "{sql}"}}')
    with pytest.raises(SpecError, match=f"spec.yaml: derive.d: .*{re.escape(message)}") as refusal:
        load_spec(spec)
    if points_at:
        *_, shown, caret = str(refusal.value).split("\n")
        assert shown[len(caret) - 1 :].startswith(points_at)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derive": {"d": "1 + fere"}}, r'no column "fere". Did you mean fare\?.*\n.*\n {8}\^'),
        ({"derive": {"d": "ln(city)"}}, r"derive.d: .*ln\(VARCHAR\).*city is a string"),
        ({"derive": {"d": '"at" - "at"'}}, "gives INTERVAL, which no column can hold"),
        ({"derive": {"d": "e", "e": "n"}}, "derived above it"),
        ({"derive": {"n": "1"}}, "has the name of a column"),
        ({"derive": {"d": "city"}, "vectors": {"v": ["d"]}}, "gives a string, where a float32 is needed"),
        ({"derive": {"d": "n"}, "columns": {"d": {"labels": {"3": "x"}}}}, "d is derived"),
    ],
)
def test_inspect_and_convert_point_at_a_mistake(tmp_path, settings, message):
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(settings))
    assert re.search(message, command("inspect", upload(tmp_path, TRIPS), "--spec", spec, status=65))
    with pytest.raises(SpecError, match=message):
        convert(tmp_path, TRIPS, **settings)


def test_a_named_column_needs_a_value_or_a_type(tmp_path):
    with pytest.raises(SpecError, match=r"Declare columns\.n\.type"):
        convert(tmp_path, "n,k\n,a\n", derive={"d": "coalesce(n, 7)"})
    typed = convert(tmp_path, "n,k\n,a\n", derive={"d": "coalesce(n, 7)"}, columns={"n": {"type": "int64"}})
    assert typed.column("d") == [7]


def test_a_file_without_rows_fixes_no_type(tmp_path):
    settings = {"derive": {"d": "n + 1"}, "csv": {"header": True}}
    assert convert(tmp_path, "n,k\n", **settings).rows() == []
    assert convert(tmp_path, "n,k\n1,a\n", **settings).column("d") == [2]


def test_the_connection_itself_reaches_no_file_and_no_setting(tmp_path):
    for query in (f"FROM read_text('{upload(tmp_path, 'a')}')", "SET enable_external_access = true"):
        with pytest.raises(duckdb.Error, match=r"disabled|locked"):
            connection().execute(query)


def test_forked_workers_in_another_time_zone_give_the_same(tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(
        "derive: {h: 'hour(t)', z: \"hour(strptime(s, '%H %z'))\"}\noutput: {shard_size: 2000}"
    )
    source = upload(tmp_path, "t,s\n" + "2024-03-01T22:30:00Z,10 +0200\n" * 200)
    tokyo = os.environ | {"TZ": "Asia/Tokyo"}
    run("convert", source, "--spec", spec, "--to", tmp_path / "d", "--workers", 2, env=tokyo)
    assert {(row["h"], row["z"]) for row in Converted.at(tmp_path / "d").rows()} == {(22, 8)}


def test_remembered_results_equal_fresh_ones(tmp_path):
    values = [None, 0, 1, 7, -1, -1024, -1025, 64511, 64512, 2**62, -(2**63), *range(2, 60_000, 7)] * 2
    pairs = list(zip(values, reversed(values), strict=True))
    text = "a,b\n" + "".join(f"{a},{b}\n".replace("None", "") for a, b in pairs)
    sql = "CASE WHEN value IS NULL THEN 99 WHEN value <> 7 THEN value % 1000 END"

    def expected(value):
        return 99 if value is None else None if value == 7 else abs(value) % 1000 * (-1 if value < 0 else 1)

    dataset = in_order(tmp_path, text, columns={"*": {"expr": sql}}, range_size=4000)
    assert dataset.rows() == [{"a": expected(a), "b": expected(b)} for a, b in pairs]


def test_a_failure_on_a_value_that_no_row_has_costs_no_row(tmp_path):
    rule = {"n": {"expr": "CAST(value AS TINYINT)"}}
    dataset = in_order(tmp_path, "n\n100\n300\n127\n", columns=rule, bad_rows={"max": 1})
    assert (dataset.column("n"), len(dataset.rejects())) == ([100, 127], 1)
    assert in_order(tmp_path, "n\n100\n", columns=rule).column("n") == [100, 127, 100]


@pytest.mark.parametrize("rule", [{"scale": 2}, {"type": "float64"}])
def test_changing_a_derived_column_that_is_not_stored_needs_a_rebuild(tmp_path, rule):
    spec = {"derive": {"a": "x + 1", "b": "(a // 2)::DOUBLE"}, "drop": ["a"]}
    convert(tmp_path, "k,x\n1,2\n", **spec)
    with pytest.raises(SpecError, match=r"columns\.a\..*[Rr]ebuild the dataset"):
        convert(tmp_path, "k,x\n2,2\n", **spec, columns={"a": rule})

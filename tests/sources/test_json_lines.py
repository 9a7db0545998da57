"""JSON Lines gives the values that Python's parser finds."""

import json
import random
import re
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill.errors import DataError
from shardmill.sources.formats import FORMATS
from tests.support.advice import proposals
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.formats import PACKERS, json_lines

ROWS = [{"id": 1, "name": 'Zoë "Z"\n', "score": 1.5}, {"id": 2, "name": None, "score": -20.25}]
CLEAN = json_lines(ROWS)
SAVED = {
    "clean": CLEAN,
    "UTF-8": json_lines(ROWS, ensure_ascii=False, separators=(",", ":")),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "a byte order mark": b"\xef\xbb\xbf" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "blank lines": b"\n \n" + CLEAN.replace(b"\n", b"\n\r\n\t"),
    "keys in another order, or absent": json_lines([ROWS[0], {"score": -20.25, "id": 2}]),
    "Python's NaN": CLEAN.replace(b"null", b"NaN"),
    "pandas": pd.DataFrame(ROWS).to_json(orient="records", lines=True).encode(),
    **{name: pack(CLEAN) for name, pack in PACKERS.items()},
}


@pytest.mark.parametrize("range_size", [1, 4096])
@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_clean_rows(tmp_path, name, range_size):
    dataset = in_order(tmp_path, SAVED[name], range_size=range_size)
    assert (dataset.rows(), dataset.notes) == (ROWS, "")


@pytest.mark.parametrize(
    ("values", "type_", "stored"),
    [
        ("1 9007199254740993", "int64", [1, 2**53 + 1]),
        ("1 2.5", "float32", [1, 2.5]),
        ("1.0 2.0", "float32", [1, 2]),
        ("0.5 16777217", "float64", [0.5, 2**24 + 1]),
        ("0.5 -Infinity", "float32", [0.5, float("-inf")]),
        ("0.50 9007199254740993", "string", ["0.50", "9007199254740993"]),
        ("1 99999999999999999999", "string", ["1", "9" * 20]),
        ('"1" "2"', "string", ["1", "2"]),
        ('"true" "false"', "string", ["true", "false"]),
        ('"NA" null', "string", ["NA", None]),
        ('1.50 "a"', "string", ["1.50", "a"]),
        ("true null", "bool", [True, None]),
        ('"2026-01-31" null', "timestamp", ["2026-01-31T00:00:00Z", None]),
        ("[1,2] []", "list<int64>", [[1, 2], []]),
        ("[1] [0.5,null]", "list<float32>", [[1], [0.5, None]]),
        ("[16777217] [0.5]", "list<float64>", [[2**24 + 1], [0.5]]),
        ('["a,b","\\u00e9"] null', "list<string>", [["a,b", "é"], None]),
        ("[1e-40] [0.5]", "list<float64>", [[1e-40], [0.5]]),
        ("[1e-999] [0.5]", "string", ["[1e-999]", "[0.5]"]),
        ("[9223372036854775808] [1]", "string", ["[9223372036854775808]", "[1]"]),
        ('["\\"]",null] ["a"]', "string", ['["\\"]",null]', '["a"]']),
        ('[1] ["a"]', "string", ["[1]", '["a"]']),
        ("[[1]] [true]", "string", ["[[1]]", "[true]"]),
        ('{"a":1} 2', "string", ['{"a":1}', "2"]),
    ],
)
def test_types_are_inferred(tmp_path, values, type_, stored):
    dataset = in_order(tmp_path, "".join(f'{{"x": {value}}}\n' for value in values.split()), range_size=3)
    assert (dataset.types["x"], dataset.column("x")) == (type_, stored)


def test_a_late_value_changes_the_type_in_every_row(tmp_path):
    rows = [{"n": 1, "v": [1], "pad": "x" * 1000}] * 6000
    rows[2500] = {"n": 0.5, "v": [0.5]}
    dataset = in_order(tmp_path, json_lines(rows), drop=["pad"])
    assert dataset.rows() == [{"n": row["n"], "v": row["v"]} for row in rows]


def test_bigquery_writes_integers_as_strings(tmp_path):
    content = json_lines([{"n": "12", "ids": ["1", "2"]}])
    notes = in_order(tmp_path, content).notes
    assert in_order(tmp_path / "advised", content, **proposals(notes)[0]).column("n") == [12]
    declared = in_order(tmp_path / "lists", content, columns={"ids": {"type": "list<int64>"}})
    assert declared.column("ids") == [[1, 2]]


def test_objects_are_flattened(tmp_path):
    rows = [{"u": {"id": 1, "at": {"x": 2}}, 'a"b': 1}, {"u": None}, {"u": {"at": {}}, "p.q": 3}]
    assert in_order(tmp_path, json_lines(rows), rename={"u.id": "id"}).rows() == [
        {"id": 1, "u.at.x": 2, 'a"b': 1, "p.q": None},
        {"id": None, "u.at.x": None, 'a"b': None, "p.q": None},
        {"id": None, "u.at.x": None, 'a"b': None, "p.q": 3},
    ]


@pytest.mark.parametrize("range_size", [5, 4096])
def test_bad_lines_are_rejects_and_their_neighbours_stay(tmp_path, range_size):
    bad = [
        b'{"n": 1',
        b"[1]",
        b"null",
        b'{"n": 1}{"n": 2}',
        b'{"n": "\xff"}',
        b'{"n": "\\ud800"}',
        b'{"n":' + b"[" * 5000,
    ]
    content = b"".join(b'{"n": %d}\n%s\n' % pair for pair in enumerate(bad))
    with pytest.raises(DataError, match=r"byte 9 \(line 2\): not JSON"):
        in_order(tmp_path, content)
    dataset = in_order(tmp_path, content, bad_rows={"max": 9}, range_size=range_size * 100, lineage=True)
    assert dataset.column("n") == list(range(len(bad)))
    assert dataset.column("_offset") == [
        content.index(b'\n{"n": %d}\n' % n) + 1 if n else 0 for n in range(len(bad))
    ]
    assert [(one.line, one.text.encode()[:4]) for one in dataset.rejects()] == [
        (2 * n + 2, line[:4]) for n, line in enumerate(bad)
    ]
    assert all(
        content.startswith(line + b"\n", one.offset) for line, one in zip(bad, dataset.rejects(), strict=True)
    )


def test_a_line_is_bad_exactly_if_pythons_parser_refuses_it(tmp_path):
    rng, marks = random.Random(0), [*'"\\,:{}[] \t\x1f01-+.eu', "", "NaN", "Infinity"]
    value = r'[-0.5e+10, 12, "\u00e9\n\"", {"k": [true, false, null], "": {}}, [ ], -Infinity]'
    values = [
        value[:at] + mark + value[at + rng.randrange(2) :] for at in range(len(value)) for mark in marks
    ]
    values += ["[" * depth + "]" * depth for depth in (64, 65, 300)]
    lines = [f'{{"id": {number}, "v": {value}}}' for number, value in enumerate(values)]
    expected = []
    for line, value in zip(lines, values, strict=True):
        with suppress(json.JSONDecodeError):
            if isinstance(json.loads(line)["v"], list):
                text = re.sub(r'("(?:[^"\\]|\\.)*")|NaN', lambda found: found[1] or "null", value)
                expected.append({"id": json.loads(line)["id"], "v": text.strip()})
    dataset = in_order(tmp_path, "\n".join(lines).encode(), bad_rows={"max_fraction": 1})
    assert dataset.rows() == expected
    assert len(dataset.rejects()) == len(lines) - len(expected) > 1000


def test_the_last_of_a_repeated_key_counts_however_it_is_spelled(tmp_path):
    lines = [
        r'{"é": 1, "in": {"a": 1, "b": 2}}',
        r'{"é": 1, "\u00e9": 2, "in": {"a": 1}, "in": {"b": 3}}',
        r'{"in": {"a": 1}, "é": 3, "in": null, "é": null}',
    ]
    rows = in_order(tmp_path, "\n".join(lines).encode()).rows()
    assert [list(row.values()) for row in rows] == [[1, 1, 2], [2, None, 3], [None, None, None]]


@pytest.mark.parametrize("before", [1, 100, 1000])
def test_any_sampled_line_can_add_a_key_or_change_what_one_holds(tmp_path, before):
    usual, last = {"a": {"x": 1}, "b": None, "c": {"x": 1}}, {"a": {"x": 1}, "b": {"y": 2}, "c": 3}
    lines = [*[usual] * before, *({**usual, key: last[key]} for key in "bc"), {"a": {"z": 4}}]
    dataset = in_order(tmp_path, json_lines(lines))
    assert dataset.types == {"a.x": "int64", "a.z": "int64", "b.y": "int64", "c": "string"}


def test_a_key_that_the_samples_miss_is_never_lost(tmp_path):
    rows = [{"n": 1, "u": {"a": "x" * 1000}}] * 9000
    rows[2200] = {"n": 2, "rare": 7, "u": {"b": 8}, "nothing": None}
    content = json_lines(rows)
    with pytest.raises(DataError, match=r'line 2201\): a key that no sampled line has: "rare"') as stop:
        in_order(tmp_path, content)
    row = in_order(tmp_path, content, **proposals(str(stop.value))[0]).rows()[2200]
    assert row == {"n": 2, "u.a": None, "rare": 7, "u.b": 8}
    assert in_order(tmp_path / "selected", content, select=["n"]).manifest.rows == 9000


def test_a_key_may_be_absent_from_a_whole_file(tmp_path):
    first = [json_lines([{"a": 1, "u": None}]), json_lines([{"a": 2, "u": {"x": 5}}])]
    in_order(tmp_path, first)
    later = in_order(tmp_path, json_lines([{"a": 3}]))
    assert later.rows() == [{"a": 1, "u.x": None}, {"a": 2, "u.x": 5}, {"a": 3, "u.x": None}]
    assert 'no sampled line has "u.x"' in later.notes
    with pytest.raises(DataError, match='new column "b"'):
        in_order(tmp_path, json_lines([{"b": 3}]))


def test_a_line_past_the_limit_refuses_the_file(tmp_path):
    with pytest.raises(DataError, match=r"line 2\): a line is longer than 100 bytes"):
        convert(tmp_path, json_lines([{"a": "x"}, {"a": "x" * 99}]), limits={"record_size": 100})


def test_the_spec_decides_the_format(tmp_path):
    assert convert(tmp_path, '{"a": 1}\n', format="csv", csv={"header": False, "delimiter": "|"}).column(
        "column_1"
    ) == ['{"a": 1}']
    assert convert(tmp_path / "b", 'oops\nbad\n{"a": 1}\n', format="jsonl", bad_rows={"max": 2}).column(
        "a"
    ) == [1]
    assert convert(tmp_path / "c", '{"a": 1}\t2\n{"a": 2}\t3\n').column("column_2") == [2, 3]


def test_ids_are_not_made_of_a_lists_text(tmp_path):
    content, rule = json_lines([{"tags": ["a", "b"]}]), {"vocabulary": True}
    with pytest.raises(DataError, match="is a list") as stop:
        convert(tmp_path, content, columns={"tags": rule})
    assert convert(tmp_path, content, columns={"tags": rule}, **proposals(str(stop.value))[0]).column(
        "tags"
    ) == [[2, 3]]


@settings(max_examples=40)
@given(
    st.lists(
        st.fixed_dictionaries(
            {"n": st.integers(-(2**63), 2**63 - 1)},
            optional={"s": st.text(min_size=1), "x": st.floats(allow_nan=False), "l": st.lists(st.text())},
        ),
        max_size=5,
    ),
    st.booleans(),
    st.integers(1, 200),
)
def test_any_values_come_back(tmp_path_factory, rows, ensure_ascii, range_size):
    rows = [{"n": 0, "s": "a", "x": 0.5, "l": []}, *rows]
    types = {"s": "string", "x": "float64", "l": "list<string>"}
    content = json_lines(rows, ensure_ascii=ensure_ascii)
    columns = {name: {"type": type_} for name, type_ in types.items()}
    dataset = in_order(tmp_path_factory.mktemp("json"), content, columns=columns, range_size=range_size)
    assert dataset.rows() == [dict.fromkeys(types) | json.loads(line) for line in content.split(b"\n")[:-1]]


def test_the_encoding_of_the_csv_files_beside_it_does_not_apply(tmp_path):
    files = [
        "id,name\n1,日本\n".encode("shift_jis"),
        json_lines([{"id": 2, "name": "é"}], ensure_ascii=False),
    ]
    assert in_order(tmp_path, files, csv={"encoding": "shift_jis"}).column("name") == ["日本", "é"]


def test_duplicates_come_back_after_the_dataset_has_gained_a_key(tmp_path):
    for rows in ([{"id": 1, "v": 1}], [{"id": 1, "v": 2}], [{"id": 3, "v": 3, "w": 1}]):
        made = convert(tmp_path, json_lines(rows), unique=["id"], allow={"new_columns": True})
    shardmill.remove(made.uri, made.manifest.sources[0].uri)
    assert sorted(shardmill.load(made.uri).to_arrow()["v"].to_pylist()) == [2, 3]


def test_a_column_of_nothing_but_empty_arrays_is_missing_with_a_note_until_its_type_is_declared(tmp_path):
    source = json_lines([{"id": 1, "tags": []}])
    dataset = in_order(tmp_path / "inferred", source)
    assert dataset.column("tags") == [None]
    assert 'column "tags": all its lists are empty' in dataset.notes
    declared = in_order(tmp_path / "declared", source, columns={"tags": {"type": "list<string>"}})
    assert (declared.column("tags"), declared.notes) == ([[]], "")


MALFORMED = {
    "cut short": '{"a": 1\n',
    "cut short after an inner object": '{"a": {"b": 1}, "c": 2\n',
    "Python's quotes": "{'a': 1}\n",
    "a comma after each": '{"a": 1},\n',
    "two on a line": '{"a": 1}{"a": 2}\n',
    "a log's lines": "starting up\n",
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
@pytest.mark.parametrize("fault", MALFORMED)
def test_malformed_first_lines_do_not_make_it_csv(tmp_path, fault, name):
    source = upload(tmp_path, MALFORMED[fault] * 30 + '{"a": 7, "b": 8}\n' * 40, name)
    with pytest.raises(DataError, match=r"line 1\): not JSON"):
        convert(tmp_path, source)
    assert convert(tmp_path, source, bad_rows={"max": 30}).rows() == [{"a": 7, "b": 8}] * 40


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "{'a': 1}\n{'a': 2}\n"),
        ("a.NDJSON", "one\ntwo\n"),
        ("a.jsonl", 'INFO {"a": 1, "b": 2}\n' * 3),
        ("a.jsonl.gz", PACKERS["gzip"](b"one\ntwo\n")),
    ],
    ids=range(4),
)
def test_json_lines_with_no_good_line_is_refused(tmp_path, name, content):
    with pytest.raises(DataError, match=r"none of its first lines is a JSON object.*format: csv"):
        convert(tmp_path, upload(tmp_path, content, name))


def test_a_table_is_csv_whatever_its_name_or_its_cells(tmp_path):
    source = upload(tmp_path, 'n,v\n1,"{""a"": 1}"\n', "a.jsonl")
    assert convert(tmp_path, source).rows() == [{"n": 1, "v": '{"a": 1}'}]
    assert in_order(tmp_path / "b", "v,n\n{'a': 1},2\n{'a': 2},3\n").column("n") == [2, 3]
    assert in_order(tmp_path / "c", "v\n{'a': 1}\n{'a': 2}\n").column("v") == ["{'a': 1}", "{'a': 2}"]


def test_utf_16_is_read_once_the_spec_names_it(tmp_path):
    source = upload(tmp_path, '{"a": 1}\n'.encode("utf-16"), "a.jsonl")
    with pytest.raises(DataError, match=r"Set csv\.encoding: utf-16 "):
        convert(tmp_path, source)
    assert convert(tmp_path, source, csv={"encoding": "utf-16"}).rows() == [{"a": 1}]


FRAME = pd.DataFrame({"x": [1.5, 2.5, 3.5], "y": [0, 0, 1]})
ORIENTS = ("columns", "index", "split", "records", "values", "table")
DOCUMENTS = {
    **{orient: FRAME.to_json(orient=orient) for orient in ORIENTS},
    **{f"{orient}, with a line end": FRAME.to_json(orient=orient) + "\n" for orient in ORIENTS},
    **{f"{orient}, indented": FRAME.to_json(orient=orient, indent=2) for orient in ORIENTS},
    "labelled rows": FRAME.set_axis(list("abc")).to_json() + "\n",
    "one column": FRAME[["x"]].to_json() + "\n",
    "a series": FRAME["x"].to_json(),
    "lists": json.dumps(FRAME.to_dict("list")),
    "a response": json.dumps({"total": 3, "items": ROWS}),
    "an array of lines": '{"rows": [\n{"a": 1},\n{"a": 2}\n]}\n',
    "no records": "[]",
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_json_document_is_refused(tmp_path, name):
    with pytest.raises(DataError, match=r"it is a JSON document.*lines=True"):
        convert(tmp_path, upload(tmp_path, DOCUMENTS[name], "a.json"), bad_rows={"max": 9})


def test_the_name_settles_whether_a_line_of_lists_with_no_end_is_a_record(tmp_path):
    assert convert(tmp_path, upload(tmp_path, '{"v": [1, 2]}', "a.jsonl")).rows() == [{"v": [1, 2]}]
    with pytest.raises(DataError, match="JSON document"):
        convert(tmp_path, upload(tmp_path, FRAME.to_json(), "b.jsonl"))


def test_one_record_that_looks_like_a_table_is_read_once_its_keys_are_known(tmp_path):
    games = [json_lines([{"home": {"id": n, "goals": 1}, "away": {"id": 0, "goals": 2}}]) for n in range(3)]
    with pytest.raises(DataError, match="If it is a single record") as stop:
        convert(tmp_path, games[0])
    in_order(tmp_path, games[0], **proposals(str(stop.value))[0])
    assert in_order(tmp_path, games[1]).column("home.id") == [0, 1]
    assert in_order(tmp_path / "beside", [games[0], games[1] + games[2]]).column("home.id") == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[1, 2, 3]\n[4, 5, 6]\n", "its lines are JSON arrays"),
        ('["a", "b"]\r\n["c", null]\r\n', "its lines are JSON arrays"),
        ('{"a":1}{"a":2}', "need line breaks"),
        ('{"a":{"b":"}{"}} {"a":2}\n', "need line breaks"),
        ('{"a":1}\r{"a":2}\r', "need line breaks"),
        ('{"a":1}' * 400_000, "need line breaks"),
        (json_lines(map(json.dumps, ROWS)), "encoded twice"),
        (json.dumps(FRAME.to_json(orient="records")), "encoded twice"),
        (pd.Series(map(json.dumps, ROWS)).to_csv(index=False, header=False), "encoded twice"),
        ('{"s": "cut \\ud83d"}\n', "a lone surrogate"),
    ],
    ids=range(10),
)
def test_other_json_is_refused_by_what_it_is(tmp_path, content, cause, name):
    with pytest.raises(DataError, match=cause):
        convert(tmp_path, upload(tmp_path, content, name), limits={"record_size": "1MiB"})


def test_a_file_is_repaired_in_the_format_that_it_was_read_in(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(FORMATS["jsonl"], "recognises", lambda start, uri: False)
        dataset = in_order(tmp_path, '"{""a"": 1}"\n"{""a"": 2}"\n', csv={"header": False})
    dataset.folder.delete(dataset.manifest.shards[0].path)
    shardmill.repair(dataset.uri)
    assert Converted.at(dataset.uri).column("column_1") == ['{"a": 1}', '{"a": 2}']


@pytest.mark.parametrize("text", [r"cut \ud83d", r"\uDE00 cut", r"\ud83d\ude00\ud83d\u0041", r"\\\ud83dx"])
def test_half_an_emoji_is_named(tmp_path, text):
    dataset = in_order(tmp_path, f'{{"s": "\\\\ud83d"}}\n{{"s": "{text}"}}\n', bad_rows={"max": 1})
    (reject,) = dataset.rejects()
    assert (dataset.column("s"), reject.reason[:20]) == ([r"\ud83d"], r"a lone surrogate, \u")


@pytest.mark.parametrize("nothing", [None, {}])
def test_objects_under_a_key_that_had_no_value_need_a_rebuild(tmp_path, nothing):
    first, later = (
        json_lines([{"x": 1, "s": nothing}]),
        upload(tmp_path, json_lines([{"x": 2, "s": {"k": 1}}])),
    )
    for folder in (tmp_path, tmp_path / "text"):
        in_order(folder, first)
    with pytest.raises(DataError, match=r'"s" holds objects.*[Rr]ebuild the dataset') as stop:
        in_order(tmp_path, later)
    rows = in_order(tmp_path, later, request={"rebuild": True}).rows()
    assert sorted(rows, key=str) == [{"x": 1, "s.k": None}, {"x": 2, "s.k": 1}]
    assert in_order(tmp_path / "text", later, **proposals(str(stop.value))[0]).column("s") == [
        None,
        '{"k": 1}',
    ]


@pytest.mark.parametrize("files", [1, 3])
def test_an_object_that_is_a_map_is_refused_and_can_be_kept_as_text(tmp_path, files):
    rows = [{"u": {"id": n, "seen": {f"item{n}": {"at": 1}}}} for n in range(1500)]
    contents = [json_lines(rows[part::files]) for part in range(files)]
    with pytest.raises(DataError, match=r'1,501 columns.*under "u\.seen".*limits\.sparse_keys') as stop:
        convert(tmp_path, contents)
    kept = convert(tmp_path, contents, **proposals(str(stop.value))[0]).rows()
    assert {row["u.id"]: json.loads(row["u.seen"]) for row in kept} == {
        row["u"]["id"]: row["u"]["seen"] for row in rows
    }


@pytest.mark.parametrize("settings", [{"drop": ["seen"]}, {"select": ["id"]}], ids=str)
def test_a_map_that_is_left_out_is_no_trouble(tmp_path, settings):
    for count in (1500, 3):
        dataset = in_order(tmp_path, json_lines({"id": n, "seen": {n: 1}} for n in range(count)), **settings)
    assert dataset.rows() == [{"id": n} for n in (*range(1500), *range(3))]


def test_the_limit_on_sparse_keys_counts_only_new_keys_that_lines_lack(tmp_path):
    sparse, limits = json_lines({f"k{n}": n} for n in range(6)), {"sparse_keys": 2}
    with pytest.raises(DataError, match=r"raise limits\.sparse_keys to 5 "):
        convert(tmp_path, sparse, limits=limits)
    convert(tmp_path, sparse, limits={"sparse_keys": 5})
    assert convert(tmp_path, sparse + b'{"k0": 1}\n', limits=limits).manifest.rows == 13
    assert len(convert(tmp_path / "full", json_lines([dict.fromkeys("abcdef", 1)]), limits=limits).types) == 6

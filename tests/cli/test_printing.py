"""What commands print and write is what it claims to be: JSON, or a spec that loads."""

import csv
import io
import json
import math
import re

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from shardmill.cli import app
from shardmill.rows.arrow import arrow_type
from shardmill.schema.specs import load_spec
from shardmill.spec.columns import Column
from tests.read.stored import TYPES, Stored, made_up
from tests.support.datasets import Converted, convert, upload

COUNTED = pa.proxy_memory_pool(pa.default_memory_pool())
"""It must outlive all that it has allocated."""


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_numbers_that_json_lacks_are_strings_and_missing_is_null(tmp_path):
    columns = {"x": {"default": math.nan}, "xs": {"type": "list<float64>"}}
    text = 'x,xs\ninf,"[1,-inf]"\n-inf,\n,[2]\n'
    uri = convert(tmp_path, text, columns=columns, output={"shuffle": False}).uri

    assert list(map(strict_json, run("cat", uri).splitlines())) == [
        {"x": "Infinity", "xs": [1, "-Infinity"]},
        {"x": "-Infinity", "xs": None},
        {"x": None, "xs": [2]},
    ]
    assert strict_json(run("show", uri, "--json"))["columns"][0]["default"] == "NaN"


def test_cat_writes_times_small_floats_and_any_text_as_json_that_cannot_steer_a_terminal(tmp_path):
    texts = ["plain", 'a "b" \\ é😀', "\x1b[2J\x7f\x9b\u202e\u2028\t", None]
    times = [0, 1_500, 2**63 - 1, None]
    columns = [Column(name=name, type=name) for name in ("string", "timestamp", "float32")]
    records = [
        {"string": s, "timestamp": t, "float32": x}
        for s, t, x in zip(texts, times, [0.1, 2.0, 1e-7, 1e10], strict=True)
    ]
    Stored(tmp_path, columns, "packed").add(records[:2]).add(records[2:]).publish()

    lines = run("cat", tmp_path).splitlines()

    assert lines[0] == '{"string": "plain", "timestamp": "1970-01-01T00:00:00Z", "float32": 0.1}'
    assert lines[1].endswith('é😀", "timestamp": "1970-01-01T00:00:00.001500Z", "float32": 2.0}')
    assert lines[2].isascii()
    assert lines[2].isprintable()
    assert [list(strict_json(line).values()) for line in lines[2:]] == [
        [texts[2], "294247-01-10T04:00:54.775807Z", 1e-7],
        [None, None, 1e10],
    ]
    assert strict_json(lines[1])["string"] == texts[1]


def test_convert_says_which_columns_have_missing_values(tmp_path):
    whole, gaps = upload(tmp_path, "id,x,y\n1,2,3\n"), upload(tmp_path, "id,x,y\n2,,\n3,4,\n4,5,6\n")

    assert "Missing" not in run("convert", whole, "--to", tmp_path / "d")
    assert '  Missing  2 in "y", 1 in "x"\n' in run("convert", gaps, "--to", tmp_path / "d")


@pytest.mark.parametrize("budget", [40, 400])
def test_rows_printed_in_pieces_are_the_same_json(monkeypatch, capsys, budget):
    from shardmill.cli import json_rows

    columns = [Column(name=type_, type=type_) for type_ in TYPES if type_ != "timestamp"]
    records = made_up([c for c in columns if "float" not in c.type], 30)
    records += [{"string": "é😀\n" * 200, "list<string>": ["a", "😀" * 200, ""], "list<float32>": [0.5] * 99}]
    monkeypatch.setattr(json_rows, "BYTES_AT_ONCE", budget)

    schema = pa.schema([(column.name, arrow_type(column.type)) for column in columns])
    json_rows.print_rows(pa.RecordBatch.from_pylist(records, schema))

    printed = list(map(strict_json, capsys.readouterr().out.splitlines()))
    assert printed == [{column.name: record.get(column.name) for column in columns} for record in records]


def test_printing_a_long_list_takes_less_memory_than_the_list(monkeypatch, capfd):
    from shardmill.cli import json_rows

    rows = pa.record_batch({"xs": pa.array([range(200_000)], arrow_type("list<int64>"))})
    monkeypatch.setattr(json_rows, "BYTES_AT_ONCE", 2**15)
    usual = pa.default_memory_pool()
    pa.set_memory_pool(COUNTED)
    try:
        json_rows.print_rows(rows)
    finally:
        pa.set_memory_pool(usual)

    assert json.loads(capfd.readouterr().out) == {"xs": list(range(200_000))}
    assert 0 < COUNTED.max_memory() < rows.nbytes


@settings(max_examples=40)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1, max_size=4
    )
)
@example(["😀", "a\u2028b", "a\x85b", "\ufeff\x7f\uffff", "x\ny", "long" * 300])
@example(["null", "true", "010", "1e5", "~", "<<", "a: b", "#", "? x", "*", "\\", '"'])
def test_any_header_survives_inspect_and_uncommenting(tmp_path_factory, names):
    folder, text = tmp_path_factory.mktemp("inspect"), io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([[*names, "last"], [1] * (len(names) + 1)])
    source, given_spec, written = (
        upload(folder, text.getvalue(), "😀.csv"),
        folder / "in.yaml",
        folder / "out.yaml",
    )
    given_spec.write_text('csv: {header: true, delimiter: ",", quote: \'"\', skip_rows: 0}')
    run("inspect", source, "--spec", given_spec, "--write", written)
    assert load_spec(written).source == (str(source),)

    head, mark, guesses = written.read_text().partition("\ncolumns:\n")
    written.write_text(head + mark + re.sub(r"(?m)^(  )# |^# (?=select)", r"\1", guesses))
    spec = load_spec(written)

    stored = list(convert(folder, source, csv=load_spec(given_spec).recorded()["csv"]).types)
    assert {name: rule.type for name, rule in spec.columns.items()} == dict.fromkeys(stored, "int64")
    assert spec.select == (stored[0],)


def test_inspect_carries_a_specs_settings_over(tmp_path):
    source, first, second = upload(tmp_path, "😀,b\n1.5,x\n"), tmp_path / "in.yaml", tmp_path / "out.yaml"
    first.write_text(
        "csv: {missing: [🤷]}\nrename: {b: 🙂}\ncolumns: {😀: {scale: 1e-05, default: 0.5}}\n"
        "splits: {train: 0.99999, eval: 1e-05}\nschedule: null"
    )

    run("inspect", source, "--spec", first, "--write", second)
    run("convert", "--spec", second, "--to", tmp_path / "d")

    before, after = load_spec(first), load_spec(second)
    assert after.but(source=(), csv=before.csv).model_dump() == before.model_dump()
    assert after.csv.missing == ("🤷",)
    assert list(Converted.at(tmp_path / "d").types) == ["😀", "🙂"]

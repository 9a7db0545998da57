"""Files as databases, warehouses and data frames write them. The real programs write those that they can."""

import csv
import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill.errors import DataError
from tests.support.datasets import convert, in_order, upload
from tests.support.machine import program

TEXTS = [
    "plain",
    "tab\there",
    "two\nlines",
    "dos\r\nlines",
    "C:\\temp\\",
    '"quoted"',
    None,
    "a,b|c",
    "é\b\f\v",
]
ROWS = [[number, text, 10 * number] for number, text in enumerate(TEXTS, 1)]


def values(dataset):
    return [list(row.values()) for row in dataset.rows()]


@pytest.fixture(scope="module")
def postgres_dumps():
    """One table as `COPY` writes it in each form. The server runs alone, with no socket."""
    forms = {"text": "", "pipes": "(DELIMITER '|')", "csv": "(FORMAT csv, HEADER)"}
    with tempfile.TemporaryDirectory() as folder:
        as_user = {"cwd": folder, "check": True, "capture_output": True}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            as_user["user"] = "nobody"
        subprocess.run([program("initdb"), "data", "-E", "UTF8", "-N"], **as_user)
        cells = (f"convert_from('\\x{text.encode().hex()}', 'UTF8')" if text else "NULL" for text in TEXTS)
        table = "VALUES " + ", ".join(f"({n}, {cell}, {10 * n})" for n, cell in enumerate(cells, 1))
        script = "".join(f"COPY ({table}) TO '{folder}/{name}' {how}\n" for name, how in forms.items())
        subprocess.run(
            [program("postgres"), "--single", "-D", "data", "postgres"], input=script.encode(), **as_user
        )
        return {name: Path(folder, name).read_bytes() for name in forms}


@pytest.mark.parametrize("range_size", [7, 4096])
@pytest.mark.parametrize(
    ("form", "settings"), [("text", {}), ("csv", {}), ("pipes", {"escape_sequences": True, "quote": "none"})]
)
def test_postgres(tmp_path, postgres_dumps, form, settings, range_size):
    assert values(in_order(tmp_path, postgres_dumps[form], csv=settings, range_size=range_size)) == ROWS


def escaped(special, delimiter, null):
    """Write the rows with a backslash before each special character, as these databases' manuals describe."""

    def cell(value):
        return null if value is None else "".join("\\" * (one in special) + one for one in str(value))

    return "".join(delimiter.join(map(cell, row)) + "\n" for row in ROWS)


@pytest.mark.parametrize("range_size", [1, 4096])
@pytest.mark.parametrize(
    "text",
    [escaped("\\\t\n", "\t", "\\N"), escaped('\\|\n\r"', "|", ""), escaped('\\,\n\r"', ",", "\\\\N")],
    ids=["MySQL", "Redshift", "Snowflake"],
)
def test_databases_that_escape_the_character_itself(tmp_path, text, range_size):
    dataset = in_order(tmp_path, text, range_size=range_size)
    assert values(dataset) == ROWS


@pytest.mark.parametrize("cell", ["C:\\data\\new", "\\\\server\\share", "\\alpha + \\beta"])
def test_backslashes_that_no_database_wrote_stay(tmp_path, cell):
    dataset = in_order(tmp_path, f"id\ttext\n1\t{cell}\n2\t\\N\n")
    assert (dataset.column("text"), dataset.notes) == ([cell, None], "")


MATRIX = np.arange(24).reshape(8, 3) / 4 - 2


@pytest.mark.parametrize(
    "options",
    [{}, {"fmt": "%8.3f"}, {"header": "x y z", "comments": ""}, {"delimiter": "\x01"}, {"delimiter": "::"}],
)
def test_numpy(tmp_path, options):
    np.savetxt(file := io.BytesIO(), MATRIX, **options)
    assert values(in_order(tmp_path, file.getvalue(), range_size=50)) == MATRIX.tolist()


@pytest.mark.parametrize("delimiter", ["\x01", "||", "|~|", "§", "<->"])
def test_duckdb_with_a_rare_delimiter(tmp_path, delimiter):
    frame = pd.DataFrame(
        {"id": [1, 2, 3], "text": ["a, b", f"c{delimiter}d", "two\nlines"], "x": [0.5, 1.5, 2.5]}
    )
    duckdb.from_df(frame).write_csv(str(path := upload(tmp_path, "")), sep=delimiter)
    stated = {"delimiter": delimiter} if delimiter == "<->" else {}
    assert in_order(tmp_path, path, csv=stated, range_size=5).rows() == frame.to_dict("records")


def test_a_pandas_series(tmp_path):
    series = pd.Series([0.5, 0.25, 0.75])
    assert values(in_order(tmp_path / "index", series.to_csv())) == [[0, 0.5], [1, 0.25], [2, 0.75]]
    bare = series.to_csv(index=False)
    with pytest.raises(DataError, match=r"csv\.header: true"):
        in_order(tmp_path, bare)
    in_order(tmp_path, bare, csv={"header": True})
    assert in_order(tmp_path, bare + "1.5\n").column("0") == [0.5, 0.25, 0.75] * 2 + [1.5]
    assert in_order(tmp_path / "named", bare, csv={"names": ["x"]}).column("x") == [0, 0.5, 0.25, 0.75]


@pytest.mark.parametrize("index_name", [None, "day"])
def test_pandas_with_two_levels_of_names(tmp_path, index_name):
    columns = pd.MultiIndex.from_product([["min", "max"], ["a", "b"]])
    frame = pd.DataFrame(np.arange(16).reshape(4, 4) + 0.5, columns=columns).rename_axis(index_name)
    names = [index_name or "column_1", "min_a", "min_b", "max_a", "max_b"]
    for name, settings in {"found": {}, "stated": {"header_rows": 2 + bool(index_name)}}.items():
        dataset = in_order(tmp_path / name, frame.to_csv(), csv=settings)
        assert (list(dataset.types), values(dataset)) == (names, frame.reset_index().to_numpy().tolist())
    assert in_order(tmp_path / "found", frame[:1].to_csv()).manifest.rows == 5


def test_pandas_with_two_levels_of_distinct_names_and_a_named_index(tmp_path):
    columns = pd.MultiIndex.from_product([["close", "high"], ["acme"]])
    frame = pd.DataFrame(np.arange(8).reshape(4, 2) + 0.5, columns=columns).rename_axis("day")
    assert list(in_order(tmp_path, frame.to_csv()).types) == ["day", "close_acme", "high_acme"]


def test_a_row_of_units(tmp_path):
    text = "time,temp\ns,°C\n1,0.5\n2,1.5\n"
    joined = in_order(tmp_path / "a", text, csv={"header_rows": 2})
    assert joined.types == {"time_s": "int64", "temp_°C": "float32"}
    assert in_order(tmp_path / "b", text, csv={"units_row": True}).column("temp") == [0.5, 1.5]
    with pytest.raises(DataError, match=r"units \(set csv\.units_row: true\)"):
        in_order(tmp_path / "c", text, columns={"temp": {"type": "float32"}})
    kept = in_order(tmp_path / "d", text, columns={"temp": {"type": "float32"}}, bad_rows={"max": 1})
    assert (list(kept.types), kept.manifest.rejected_rows) == (["time", "temp"], 1)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (",,SPEND,\nitem,owner,place,kind\npen,ann,york,desk\n", [["pen", "ann", "york", "desk"]]),
        ("scan 3, sample A, run 2\nwave,value\n400,0.5\n401,1.5\n", [[400, 0.5], [401, 1.5]]),
        ("id;amount\n1;1\xa0249,50\n2;87,25\n", [[1, 1249.5], [2, 87.25]]),
        ("amount;sold\n1 249,50;2 067\n87,25;3\n", [[1249.5, 2067], [87.25, 3]]),
        ("1\x01a, b\x012\n2\x01c, d\x013\n", [[1, "a, b", 2], [2, "c, d", 3]]),
        ("1|a\\|b|3\n2|c|4\n3|d|5\n", [[1, "a|b", 3], [2, "c", 4], [3, "d", 5]]),
        ("id;amount;phone\n1;87,25;612 345 678\n", [[1, 87.25, "612 345 678"]]),
        ("amount;phone\n1 249,50;+33 612 345 678\n", [["1 249,50", "+33 612 345 678"]]),
        ("amount;phone\n1 249,50;612 345 678\n", [["1 249,50", "612 345 678"]]),
        ("1::Up (2009)::Comedy|Drama\n2::Heat, The::Crime\n3::Go::War\n", None),
    ],
)
def test_titles_spaces_and_long_delimiters(tmp_path, text, rows):
    assert values(in_order(tmp_path, text)) == (
        rows or [[int(line[0]), *line.split("::")[1:]] for line in text.splitlines()]
    )


@pytest.mark.parametrize(
    "text",
    [
        "name,city\nann,york\nbo,bath\n",
        "col1,col2\nval1,val2\nval3,val4\n",
        "question,answer\nWhat is it made of?,It is made of wood.\nWho made it?,A man in York did.\n",
        "What did you like most?,What would you change?\n"
        "the long quiet walks,the food at noon\nall of it really,not a thing\n",
        "Product name,Product code\nProduct A,x1\nProduct B,y2\n",
        "city\nNew York\nSan Diego\n",
        "created at\n2026-01-31 09:30:00\n2026-02-01 10:00:00\n",
        "url\nhttp://a.example/x\nhttp://b.example/y\n",
        "name,age,height\nann,unknown,1.5\nbo,30,1.6\ncy,40,1.7\n",
        "a,b\n1,2\n\n3,4\n\n5,6\n\n7,8\n\n9,10\n",
    ],
)
def test_an_ordinary_file_asks_nothing(tmp_path, text):
    names, *rows = filter(None, csv.reader(io.StringIO(text)))
    dataset = in_order(tmp_path, text)
    assert (list(dataset.types), dataset.manifest.rows) == (names, len(rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12\n",
            "a Git LFS pointer",
        ),
        ('name,city\na,b\nc,d\n"name", city\ne,f\n', r"line 4\): a repeat of the header"),
        (
            "Staff,,,\nwho,job,,\nann,cook,,\nbo,maid,,\n,,,\nTrips,,,\nwho,to,by,cost\nann,york,rail,2.5\n",
            "second table",
        ),
        ('[\n  {"a": 1},\n  {"a": 2}\n]\n', "a JSON document"),
    ],
)
def test_what_is_no_table_is_refused_as_what_it_is(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        in_order(tmp_path, text)


def export(tmp_path, *parts):
    return [upload(tmp_path, text, f"part-{number:05d}-c000.csv") for number, text in enumerate(parts)]


@pytest.mark.parametrize("published", [False, True])
def test_the_parts_of_an_export_share_their_escapes(tmp_path, published):
    if published:
        in_order(tmp_path, "id,text\n0,plain\n")
    parts = export(tmp_path, 'id,text\n1,"x,\\\\y"\n', 'id,text\n2,"a \\"b\\""\n3,"x,\\\\y"\n')
    assert in_order(tmp_path, parts).column("text")[published:] == ["x,\\y", 'a "b"', "x,\\y"]


def test_files_that_are_no_parts_of_one_export_keep_their_own_escapes(tmp_path):
    files = [
        upload(tmp_path, 'id,text\n1,"x,\\\\y"\n', "ours.csv"),
        upload(tmp_path, 'id,text\n2,"\\"b\\""\n', "theirs.csv"),
    ]
    assert in_order(tmp_path, files).column("text") == ["x,\\\\y", '"b"']


def test_a_part_with_no_header_speaks_for_the_others(tmp_path):
    parts = export(tmp_path, "2020,d,2021\n4,e,5\n5,f,7\n", "1,a,2\n2,b,3\n", "3,c,\n", "0,1,2\n6,g,7\n")
    assert in_order(tmp_path, parts).column("column_1") == [2020, 4, 5, 1, 2, 3, 0, 6]


@pytest.mark.parametrize("last", ["fay,ely\ngus,hove\n", "a.jpg,x\nb.jpg,y\n"])
def test_parts_whose_first_lines_all_differ_publish_nothing(tmp_path, last):
    parts = export(tmp_path, "ann,york\nbo,bath\n", last)
    with pytest.raises(DataError, match=r"csv\.header: false"):
        convert(tmp_path, parts)
    assert not (tmp_path / "dataset/versions").exists()
    assert convert(tmp_path, parts, csv={"header": False}).manifest.rows == 4


def test_a_header_in_one_part_settles_the_same_line_in_another(tmp_path):
    parts = export(tmp_path, "red,size\nblue,1\ngreen,2\n", "red,size\nred,\nred,\nred,\n")
    assert in_order(tmp_path, parts).column("red") == ["blue", "green", "red", "red", "red"]


def test_a_server_reads_text_in_the_published_dialect(tmp_path):
    dataset = in_order(tmp_path, "x   y  z\n1.5 2  3\n")
    assert shardmill.load(dataset.uri).parse_csv("  4.5\t5 6 \n")["z"].tolist() == [6]


@pytest.mark.parametrize("null", ["", "\\N"])
@pytest.mark.parametrize(
    ("cell", "text"),
    [(r'"a \"b\" c"', 'a "b" c'), (r'["a \"b\""]', r'["a \"b\""]'), ('"a ""b"" c"', 'a "b" c')],
    ids=["spark", "json", "doubled"],
)
def test_tabs_and_backslashes_from_a_program_that_is_no_database(tmp_path, null, cell, text):
    content = f"id\ttext\n1\t{null}\n2\t{cell}\n3\tC:\\temp\\new\n4\tplain\n5\twords\n"
    assert in_order(tmp_path, content).column("text") == [None, text, r"C:\temp\new", "plain", "words"]


def test_a_setting_is_not_proposed_on_top_of_itself(tmp_path):
    with pytest.raises(DataError, match="quote out of place") as raised:
        convert(tmp_path, '"a"b\\c,d\n1,2\n3,4\n')
    assert "escapes them, and a backslash escapes" not in str(raised.value)


@pytest.mark.parametrize("settings", [{}, {"bad_rows": {"max": 5}}])
def test_a_first_row_of_words_is_never_taken_for_names(tmp_path, settings):
    content = "age,score\nunknown,absent\n30,5\n41,6\n22,7\n"
    with pytest.raises(DataError, match=r"data \(set csv\.header_rows: 1\)"):
        convert(tmp_path, content, **settings)
    assert in_order(tmp_path, content, csv={"header_rows": 1}).column("age") == ["unknown", "30", "41", "22"]

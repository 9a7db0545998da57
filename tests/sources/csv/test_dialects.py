"""A file as people really save it gives the same rows as a clean one, or a message that names the cause."""

import gzip
import io
import zipfile

import pytest

from shardmill.errors import DataError
from tests.support.advice import proposals
from tests.support.datasets import Converted, in_order, upload

CLEAN = "id,name,score\n1,Zoë,1.5\n2,Bo b,\n3,Al,-20.25\n"
ROWS = [
    {"id": 1, "name": "Zoë", "score": 1.5},
    {"id": 2, "name": "Bo b", "score": None},
    {"id": 3, "name": "Al", "score": -20.25},
]
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "pipes": (CLEAN.replace(",", "|"), {}),
    "a delimiter that must be stated": (CLEAN.replace(",", ":"), {"delimiter": ":"}),
    "Excel's sep line": ("sep=;\n" + SEMICOLONS, {}),
    "a byte order mark": ("\ufeff" + CLEAN, {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "no last line end": (CLEAN.rstrip(), {}),
    "blank lines": ("\n \n" + CLEAN.replace("\n", "\n\n") + "  \n", {}),
    "spaces": (CLEAN.replace(",", " , ").replace("Al", '"Al"'), {}),
    "all quoted": ("".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()), {}),
    "single quotes": (CLEAN.replace("Al", "'Al'"), {"quote": "'"}),
    "decimal commas": (SEMICOLONS.replace(".", ","), {}),
    "quoted decimal commas": (CLEAN.replace("1.5", '"1,5"').replace("-20.25", '"-20,25"'), {}),
    "a title": ("Scores\n" + CLEAN, {}),
    "titles with a gap": ("Scores, by name\nMade in 2026\n\n" + SEMICOLONS, {}),
    "a title padded by a spreadsheet": ("Scores,,\n,,\n" + CLEAN, {}),
    "stated titles": ('a,b,c\n\n"open\n' + CLEAN, {"skip_rows": 3}),
    "comments": ('# a, "b\n' + CLEAN.replace("\n2", '\n# "c\n2'), {"comment": "#"}),
    "a footer": (CLEAN + "\nTotal,3\nEnd\n\n", {"skip_footer": 2}),
    "short rows": (CLEAN.replace("b,\n", "b\n"), {"pad_short_rows": True}),
    "empty rows": (CLEAN + ",,\n,,\n", {"skip_empty_rows": True}),
    "a delimiter after the header": (CLEAN.replace("score", "score,"), {}),
    "a delimiter after every line": (CLEAN.replace("\n", ",\n"), {}),
    "a spreadsheet's empty columns": (SEMICOLONS.replace("\n", ";;;\r\n"), {}),
    "given names": (CLEAN.partition("\n")[2], {"names": ["id", "name", "score"]}),
    "given names over a header": (CLEAN.replace("id,", "key,"), {"names": ["id", "name", "score"]}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "gzip": (gzip.compress(CLEAN.encode()), {}),
    "gzip in several members": (gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()), {}),
    "gzip with a title and a footer": (gzip.compress(f"Scores\n{CLEAN}End\n".encode()), {"skip_footer": 1}),
    "gzipped latin-1": (gzip.compress(CLEAN.encode("latin-1")), {"encoding": "latin-1"}),
}


@pytest.mark.parametrize("range_size", [1, 4096])
@pytest.mark.parametrize("name", SAVED)
def test_it_gives_the_clean_rows(tmp_path, name, range_size):
    content, settings = SAVED[name]
    assert in_order(tmp_path, content, csv=settings, range_size=range_size).rows() == ROWS


def test_every_choice_is_recorded_and_a_skipped_title_is_reported(tmp_path):
    dataset = in_order(tmp_path, "Scores\n\n" + SEMICOLONS.replace(".", ","))
    dialect = dataset.manifest.sources[0].dialect
    assert (dialect.delimiter, dialect.decimal, dialect.skip_rows, dialect.header) == (";", ",", 2, True)
    assert 'skipped the title line "Scores"' in dataset.notes


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,a\n2,b\n", [[1, "a"], [2, "b"]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("x,,1\ny,2,3\nz,4,5\n", [["x", None, 1], ["y", 2, 3], ["z", 4, 5]]),
        (",text\n0,a\n1,b\n", [[0, "a"], [1, "b"]]),
        ("x\n1\n\n3\n", [[1], [None], [3]]),
        ("note\na;b\nc\nd\ne\n", [["a;b"], ["c"], ["d"], ["e"]]),
        ('a,b\n" x ","5"" y"\n', [[" x ", '5" y']]),
        ('a,b\n1,"say \\"hi\\", \\\\ \\N"\n2,\\N\n', [[1, 'say "hi", \\ \\N'], [2, None]]),
        ('a,b\n1,"C:\\dir\\"\n2,"x"\n', [[1, "C:\\dir\\"], [2, "x"]]),
        (
            '"Good" film\t1\n"Bad\t0\nfine\t1\nso" so\t0\n',
            [['"Good" film', 1], ['"Bad', 0], ["fine", 1], ['so" so', 0]],
        ),
        (",0,1,2\n0,0.5,1.5,2.5\n1,3.5,4.5,5.5\n", [[0, 0.5, 1.5, 2.5], [1, 3.5, 4.5, 5.5]]),
        ("0,1,2,label\n7,5,9,1\n4,4,8,0\n", [[7, 5, 9, 1], [4, 4, 8, 0]]),
        ("city,1990,2000,2015\nA,1,2,3\n", [["A", 1, 2, 3]]),
        ("1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("1,?,Ann\n2,5,Bo\n3,6,Cy\n", [[1, "?", "Ann"], [2, "5", "Bo"], [3, "6", "Cy"]]),
        ("land,2019,2020\nA,1.5,2\nB,3.5,4\n", [["A", 1.5, 2], ["B", 3.5, 4]]),
        ('a,b\n"1,234.5",1\n7,2\n', [[1234.5, 1], [7.0, 2]]),
        ("a;b\n1.234,5;1\n7;2\n", [[1234.5, 1], [7.0, 2]]),
        ('units,b\n2,x\n3,y\n"2,2",z\n', [["2", "x"], ["3", "y"], ["2,2", "z"]]),
        ("a,b\n1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        ("1,2,\n3,4,\n", [[1, 2, None], [3, 4, None]]),
    ],
)
def test_the_one_plausible_reading_is_taken(tmp_path, text, rows):
    assert [list(row.values()) for row in in_order(tmp_path, text).rows()] == rows


@pytest.mark.parametrize("total", ["Total,,3", ",GRAND TOTAL:,3"])
def test_a_total_row_is_asked_about(tmp_path, total):
    content = f"id,shop,sales\n1,A,1\n2,B,2\n{total}\n"
    with pytest.raises(DataError, match="its last row starts with") as stop:
        in_order(tmp_path, content)
    footer, data = proposals(str(stop.value))
    for name, settings, sales in (("footer", footer, [1, 2]), ("data", data, [1, 2, 3])):
        (tmp_path / name).mkdir()
        assert in_order(tmp_path / name, content, **settings).column("sales") == sales


@pytest.mark.parametrize(
    ("text", "settings", "values"),
    [
        ("age,v\nyoung,1\nTotal,1\nold,2\nTotal,2\n", {}, [1, 1, 2, 2]),
        ("word,v\ndog,noun\nsum,verb\n", {}, ["noun", "verb"]),
        ("id,v\n1,1\n2,2\nTotal,3\n", {"columns": {"id": {"type": "int64"}}, "bad_rows": {"max": 1}}, [1, 2]),
    ],
)
def test_a_total_that_is_a_category_a_word_or_a_bad_row_stops_nothing(tmp_path, text, settings, values):
    assert in_order(tmp_path, text, **settings).column("v") == values


@pytest.mark.parametrize(
    "text", ["Report,,\n,,\n5,6.5,a\n7,8.5,a\n9,1.5,a\n", "5,6.5,a,\n7,8.5,a,\n9,1.5,a,\n"]
)
def test_a_title_or_a_last_delimiter_changes_nothing_in_an_upload_with_no_header(tmp_path, text):
    in_order(tmp_path, "1,2.5,a\n3,4.5,a\n")
    assert in_order(tmp_path, text).rows()[2:] == [
        {"column_1": n, "column_2": x, "column_3": "a"} for n, x in [(5, 6.5), (7, 8.5), (9, 1.5)]
    ]


def test_a_bad_first_cell_is_no_header_in_a_dataset_that_has_none(tmp_path):
    in_order(tmp_path, "1,2.5,cat\n3,4.5,cat\n")
    with pytest.raises(DataError, match='"#DIV/0!" does not fit'):
        in_order(tmp_path, "#DIV/0!,6.5,cat\n7,8.5,cat\n9,1.5,cat\n")


def test_spaced_counts_in_a_later_upload_get_advice_that_reads_them(tmp_path):
    in_order(tmp_path, "n;x\n1;a\n")
    with pytest.raises(DataError, match="If its spaces separate thousands") as stop:
        in_order(tmp_path, "n;x\n2 206;b\n")
    assert in_order(tmp_path, "n;x\n2 206;b\n", **proposals(str(stop.value))[0]).column("n") == [1, 2206]


def test_blank_and_repeated_names_become_distinct(tmp_path):
    dataset = in_order(tmp_path, ",a, a ,A,a_2,\n1,2,3,4,5,6\n")
    assert list(dataset.types) == ["column_1", "a", "a_3", "A", "a_2", "column_6"]


def test_an_empty_column_with_no_name_stays_in_a_dataset_that_has_it(tmp_path):
    in_order(tmp_path, "a,\n1,x\n")
    assert in_order(tmp_path, "a,\n2,\n").column("column_2") == ["x", None]


def test_a_rebuild_keeps_such_a_column_and_so_each_row_in_its_split(tmp_path):
    source = upload(tmp_path, "a,\n" + "".join(f"{number},\n" for number in range(40)))
    splits = {"train": 0.5, "eval": 0.5}
    before = in_order(tmp_path, source, splits=splits, columns={"column_2": {}}).rows()
    assert in_order(tmp_path, source, splits=splits, request={"rebuild": True}).rows() == before


def test_a_delimiter_after_every_line_changes_nothing_in_later_uploads(tmp_path):
    in_order(tmp_path, "a,b\n1,2\n")
    assert in_order(tmp_path, ["a,b,\n3,4,\n", "a,b,\n"]).rows() == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


def test_a_late_value_in_a_column_with_no_name_is_not_lost(tmp_path):
    content = "a,b,\n" + "1,2,\n" * 21_000 + "3,4,late\n"
    with pytest.raises(DataError, match=r"line 21002\): a value in a column that has no name") as stop:
        in_order(tmp_path, content)
    assert in_order(tmp_path, content, **proposals(str(stop.value))[0]).column("column_3")[-1] == "late"


def zipped(name):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(name, CLEAN)
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b;c\nd,e;f\n", r'could be "," \(set csv.delimiter: ","\) or ";"'),
        (
            "name\nSmith, J\nDoe, A\n",
            r"could be a title \(set csv.skip_rows: 1\) or the name of the only column",
        ),
        ("Kunde:;Müller;\nStand:;31.01.2026;\n;;\nid;name;amt\n1;a;1,5\n2;b;2,5\n", r"csv.skip_rows: 3\)"),
        ("Sales;;Jan 2026\nid;name;amt\n1;a;1,5\n2;b;2,5\n", r"skip_rows: 0.* or in line 2.*skip_rows: 1\)"),
        (
            "id;a;b\n1;9,80;0.750\n2;3,10;2.125\n",
            r'"9,80" could be a number with another decimal mark than "."',
        ),
        ("red,on\nred,off\nred,up\nblue,in\n", r"csv.header: true.*csv.header: false"),
        ("x,,\ny,2,3\nz,4,5\n", r"csv.header: true.*csv.header: false"),
        ("0,1\n0.5,2.5\n1.5,3.5\n", r"csv.header: true.*csv.header: false"),
        ('n,b\n5,x\n"1,007",y\n', r'byte 8 \(line 3\), column "n": "1,007" .*csv.thousands.*csv.decimal'),
        ("a;b\n1.234;1\n12.500;2\n", r"decimal point .* or a thousands separator"),
        ("land,2020\nA,1.5\nB,2.5\n", r"csv.header: true.*csv.header: false"),
        ("sample,400,410,420\nA,7,3,9\nB,1,8,2\n", r"csv.header: true.*csv.header: false"),
        ("1,n.a.,Ann\n2,5,Bo\n3,6,Cy\n", r"csv.header: true.*csv.header: false"),
        ("name;price, EUR\n" + "item;1,50\n" * 50 + "a;b;1,5\n", r"line 52\): too many cells \(3, not 2\)"),
        ("\ufeffa,b\nx,y\n\ufeffa,b\nz,w\n", r"a repeat of the header"),
        ('id,tags\n1,"1,2"\n2,"3,4"\n', r'"1,2" could be a number .* or text'),
        ("a\tb\n1\t1\n2\t2\n3\t3\n8,20\t4\n", r'"8,20" could be a number'),
        ("1,2\n3,4,5\n6,7,8\n", r"byte 0 \(line 1\): too few cells"),
        ('a,b\n1,"x"y\n2,z\n', r"text after a closing quote.*csv.quote"),
        ("a,b\n1,2\na,b\n3,4\n", r"line 3\): a repeat of the header"),
        (CLEAN + "Total\n", r"too few cells.*csv.skip_footer"),
        (CLEAN.encode("latin-1"), r"byte 14 \(line 2\): bytes that are not utf-8. Set csv.encoding"),
        ("é,b\n1,2\n".encode("latin-1"), r"header is not utf-8 \(byte 0xE9\). Set csv.encoding"),
        (CLEAN.encode("utf-16"), r"csv.encoding: utf-16"),
        (CLEAN.encode("utf-16-le"), r"csv.encoding: utf-16"),
        (gzip.compress(CLEAN.encode())[:-9], r"gzip data is damaged or cut short"),
        (zipped("[Content_Types].xml"), r"an Excel workbook, not CSV"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        in_order(tmp_path, content)
    assert not (tmp_path / "dataset/versions").exists()


def test_the_published_choice_settles_a_later_doubt(tmp_path):
    in_order(tmp_path, "a;b\n1,5;13/01/2026\n")
    later = in_order(tmp_path, "a;b\n1,007;02/03/2026\n")
    assert later.rows()[1] == {"a": 1.007, "b": "2026-03-02T00:00:00Z"}
    assert 'in "1,007" of column "a", "," is taken to be the decimal mark' in later.notes
    assert 'column "b" is read as day_first, like the published dates' in later.notes


def test_published_dates_do_not_settle_those_of_another_dialect(tmp_path):
    in_order(tmp_path, "d;x\n25/01/2026;1,5\n")
    american = "d,x\n03/04/2026,1.5\n"
    with pytest.raises(DataError, match=r"another delimiter. Set columns.d.format"):
        in_order(tmp_path, american)
    dataset = in_order(tmp_path, american, columns={"d": {"format": "month_first"}})
    assert dataset.column("d") == ["2026-01-25T00:00:00Z", "2026-03-04T00:00:00Z"]


def test_a_dot_that_may_be_a_decimal_point_beside_decimal_commas_gets_a_note(tmp_path):
    text = "price;lat\n9,80;52.520\n3,10;48.137\n"
    assert 'in "52.520" of column "lat", "." is taken to separate thousands' in in_order(tmp_path, text).notes
    advised = in_order(tmp_path / "advised", text, columns={"lat": {"decimal": "."}})
    assert (advised.rows()[0], advised.notes) == ({"price": 9.8, "lat": 52.52}, "")
    assert not in_order(tmp_path / "plain", "price;sold\n1.009,80;52.520\n").notes


def test_lines_that_the_spec_skips_are_shown(tmp_path):
    notes = in_order(tmp_path, "Scores\n" + CLEAN, csv={"skip_rows": 1, "skip_footer": 1}).notes
    assert 'skipped the title line "Scores"' in notes
    assert 'skipped the footer line "3,Al,-20.25"' in notes
    with pytest.raises(DataError, match=r"no name is the same, check csv.skip_rows"):
        in_order(tmp_path, CLEAN, csv={"skip_rows": 1, "header": True})


@pytest.mark.parametrize(
    ("first", "later", "values"),
    [
        ("id;w\n1;1,5\n", "id,w\n2,2.125\n", [2.125]),
        ("id\tw\n1\t1.234.567\n", "id\tw\n2\t5.000\n", [5000]),
        ('id,w\n1,"1,234,567"\n', 'id,w\n2,"5,250"\n', [5250]),
        ('id,w\n1,"a\\"b"\n', 'id,w\n2,"c\\\\d"\n', ["c\\d"]),
        ('id\tw\n1\t"a" b\n', 'id\tw\n2\t"c\n3\td"\n', ['"c', 'd"']),
    ],
)
def test_published_numbers_and_quoting_bind_uploads_with_the_same_delimiter(tmp_path, first, later, values):
    in_order(tmp_path, first)
    assert in_order(tmp_path, later).column("w")[1:] == values


def test_files_that_arrive_together_share_their_evidence(tmp_path):
    assert in_order(tmp_path, ["id\tw\n2\t2.500\n", "id\tw\n1\t1.234.567\n"]).column("w") == [2500, 1234567]


def test_one_batch_cannot_give_a_published_timestamp_two_orders(tmp_path):
    in_order(tmp_path, "d\n2020-01-01\n")
    with pytest.raises(DataError, match=r'0002\.csv.*"03/25/2020" does not fit'):
        in_order(tmp_path, ["d\n25/03/2020\n01/02/2020\n", "d\n03/25/2020\n"])
    assert Converted.at(tmp_path / "dataset").column("d")[2] == "2020-02-01T00:00:00Z"


def test_given_names_never_cost_the_first_row(tmp_path):
    rows = "pos,fine\nneg,poor\n" * 10
    assert in_order(tmp_path / "a", ",\n" + rows, csv={"names": ["a", "b"]}).manifest.rows == 21
    with pytest.raises(DataError, match=r"csv\.header"):
        in_order(tmp_path / "b", "neutral,so so\n" + rows, csv={"names": ["a", "b"]})


def test_a_row_is_never_taken_for_a_title(tmp_path):
    text = "id,score,,\n1,,,\n2,n.a.,x,y\n" + "3,4,x,y\n" * 5
    assert in_order(tmp_path, text).column("id") == [1, 2, 3, 3, 3, 3, 3]


def test_a_later_upload_with_no_header_keeps_its_first_row(tmp_path):
    in_order(tmp_path, "1,a\n2,b\n")
    assert in_order(tmp_path, ",c\n").column("column_2") == ["a", "b", "c"]


def test_gzip_that_is_cut_short_after_its_head_publishes_nothing(tmp_path):
    data = gzip.compress(("n\n" + "".join(f"{n}\n" for n in range(900_000))).encode(), 1)
    with pytest.raises(DataError, match="gzip data is damaged or cut short"):
        in_order(tmp_path, data[:-1000])


@pytest.mark.parametrize(
    "content", ["", "\n\n", "\ufeff", "a,b\n", gzip.compress(b"", mtime=0), gzip.compress(b"a,b", mtime=0)]
)
def test_a_file_with_no_rows_says_so_and_binds_nothing(tmp_path, content):
    empty = in_order(tmp_path, content)
    assert (empty.manifest.rows, empty.manifest.shards) == (0, ())
    assert "has no rows" in empty.notes
    assert in_order(tmp_path, CLEAN).rows() == ROWS

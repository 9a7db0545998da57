"""A file is read on its own evidence. Other files only break a tie."""

import pytest
import yaml

from shardmill import repair
from shardmill.errors import DataError
from tests.support.advice import proposals
from tests.support.datasets import Converted, in_order, shardmill, upload

DUMP = "id\tv\n1\ta\\tb\n2\t\\N\n"
SPARK = 'id,v\n1,"a \\"b\\""\n'

# An earlier upload, a later one, and the later one's values of `v`.
OWN = {
    "a path after a dump": (DUMP, "id\tv\n3\tC:\\data\\temp\n", ["C:\\data\\temp"]),
    "a formula after a dump": (DUMP, "id\tv\n3\t\\alpha\n4\t\\beta\n", ["\\alpha", "\\beta"]),
    "doubled quotes after a dump": (DUMP, 'id\tv\n3\t"a ""b"""\n4\tC:\\temp\n', ['a "b"', "C:\\temp"]),
    "quoted cells after a dump": (DUMP, '"id"\t"v"\n3\t"a b"\n', ["a b"]),
    "a share after escaped quotes": (SPARK, "id,v\n2,\\\\server\\share\n", ["\\\\server\\share"]),
    "another share after escaped quotes": (SPARK, "id,v\n2,\\\\nas\\temp\n", ["\\\\nas\\temp"]),
    "doubled quotes after escaped ones": (SPARK, 'id,v\n2,"""a"" \\\\"\n', ['"a" \\\\']),
    "quoted cells after plain quotes": ('id\tv\n1\t"a" b\n', 'id\tv\n2\t"c"\n3\t"d ""e"""\n', ["c", 'd "e"']),
    "a dump after a plain file": (
        "id\tv\n1\ta\n",
        'id\tv\n2\t"q"\n3\t\\N\n4\ta\\tb\n',
        ['"q"', None, "a\tb"],
    ),
    "spaces in numbers after none": ("id;v\n1;2,5\n", "id;v\n2;1 249,50\n", [1249.5]),
    "a point after quoted commas": ('id,v\n1,"1.234,5"\n', "id,v\n2,1.5\n", [1.5]),
    "a point after decimal commas": ("id\tv\n1\t1.234,5\n", "id\tv\n2\t2.125\n3\t0.5\n", [2.125, 0.5]),
}


@pytest.mark.parametrize("name", OWN)
def test_a_file_gives_the_same_values_alone_and_after_another(tmp_path, name):
    earlier, later, values = OWN[name]
    assert in_order(tmp_path / "alone", later).column("v") == values
    rows = in_order(tmp_path, earlier).manifest.rows
    assert in_order(tmp_path, later).column("v")[rows:] == values


@pytest.mark.parametrize("name", [name for name in OWN if "dump" in name or "quotes" in name])
def test_a_file_gives_the_same_values_beside_another(tmp_path, name):
    earlier, later, values = OWN[name]
    assert in_order(tmp_path, [earlier, later]).column("v")[-len(values) :] == values


@pytest.mark.parametrize(
    ("earlier", "later", "rows"),
    [
        ("1.5 2.5\n3.5 4.5\n", "5, 6\n7, 8\n", [[5, 6], [7, 8]]),
        ("1.5 2.5\n3.5 4.5\n", "5 6\n7 8\n", [[5, 6], [7, 8]]),
        ("1.5,2.5\n3.5,4.5\n", "5,5;6\n7,5;8\n", [[5.5, 6], [7.5, 8]]),
    ],
)
def test_the_published_delimiter_only_breaks_a_tie(tmp_path, earlier, later, rows):
    in_order(tmp_path, earlier)
    assert [list(row.values()) for row in in_order(tmp_path, later).rows()[2:]] == rows


def test_published_escapes_break_a_tie_with_a_note_whose_advice_works(tmp_path):
    later = "id\tv\n3\tc\\nd\n"
    for name in ("tie", "advised"):
        in_order(tmp_path / name, DUMP)
        in_order(tmp_path / name, "id\tv\n9\tplain\n")
    dataset = in_order(tmp_path / "tie", later)
    assert dataset.column("v")[-1] == "c\nd"
    assert in_order(tmp_path / "advised", later, **proposals(dataset.notes)[0]).column("v")[-1] == "c\\nd"


def test_a_path_far_down_a_file_is_not_decoded_after_a_dump(tmp_path):
    in_order(tmp_path, DUMP)
    later = upload(tmp_path, "id\tv\n" + f"3\t{'x' * 1000}\n" * 2200 + "4\tC:\\data\\temp\n")
    with pytest.raises(DataError, match="a backslash that none writes") as stop:
        in_order(tmp_path, later)
    assert in_order(tmp_path, later, **proposals(str(stop.value))[0]).column("v")[-1] == "C:\\data\\temp"


def test_a_dump_with_no_backslash_keeps_its_few_quotes_like_the_published_one(tmp_path):
    in_order(tmp_path, DUMP)
    assert in_order(tmp_path, 'id\tv\n3\t"a"\n4\tb\n5\tc\n').column("v")[2:] == ['"a"', "b", "c"]


@pytest.mark.parametrize(
    ("settings", "earlier", "later", "values"),
    [
        ({"units_row": True}, "x,v\nm,s\n1,2\n", "x,v\n3,4\n5,6\n", [4, 6]),
        ({"header_rows": 2}, "x,v\n,\n1,2\n", "x,v\n3,4\n5,6\n", [4, 6]),
        ({"escape_sequences": True}, "x,v\n1,a\\tb\n", "x,v\n2,C:\\temp\n", ["C:\\temp"]),
        ({"escape": "\\"}, "x,v\n1,a\n", "x,v\n2,a\\\\b\n", ["a\\\\b"]),
        ({"quote": "none"}, "x,v\n1,a\n", 'x,v\n2,"b"\n', ["b"]),
        ({"decimal": ",", "thousands": "."}, "x\tv\n1\t2,5\n", "x\tv\n2\t2.125\n", [2.125]),
    ],
)
def test_a_setting_that_is_taken_out_no_longer_applies(tmp_path, settings, earlier, later, values):
    in_order(tmp_path, earlier, csv=settings, drop=["x"])
    assert in_order(tmp_path, later, drop=["x"]).column("v")[1:] == values


NAMED = {"csv": {"names": ["k", "v"]}}


@pytest.mark.parametrize(
    ("earlier", "later", "settings", "advice"),
    [
        ("a\tv\n1\t2,5\n", "a\tv\n2\t2.125\n", {}, "csv.decimal"),
        ('a,v\n1,"1.234,56"\n', "a,v\n2,2.125\n", {}, "csv.decimal"),
        ("name,score\nann,1\n", "bo,\ncy,2\n", NAMED, "csv.header"),
        ("de,1,2\nfr,3,4\n", "country,2019,2020\nuk,5,6\n", {}, "csv.header"),
    ],
)
def test_a_file_that_the_published_ones_would_give_other_values_is_refused(
    tmp_path, earlier, later, settings, advice
):
    in_order(tmp_path, earlier, **settings)
    with pytest.raises(DataError, match=f"could be.*set {advice}"):
        in_order(tmp_path, later, **settings)


def test_a_header_of_years_is_no_row_beside_a_file_with_no_header(tmp_path):
    with pytest.raises(DataError, match=r"0001\.csv: its first line could be"):
        in_order(tmp_path, ["de,1,2\nfr,3,4\n", "country,2019,2020\nuk,5,6\n"])


def test_a_published_source_is_repaired_in_its_recorded_dialect(tmp_path):
    first = upload(tmp_path, "x,v\nm,s\n1,a\\tb\n\nk,w\n2,c\n3,d\n")
    stated = {"units_row": True, "escape_sequences": True, "skip_rows": 0, "header_rows": 1}
    shard = in_order(tmp_path, first, csv=stated).manifest.shards[0]
    dataset = in_order(tmp_path, "x,v\n4,C:\\temp\n")
    dataset.folder.delete(shard.path)
    repair(dataset.uri)
    assert sorted(Converted.at(dataset.uri).column("v")) == ["C:\\temp", "a\tb", "c", "d", "w"]


def test_the_spec_that_inspect_writes_suits_an_upload_with_no_title_and_no_escapes(tmp_path):
    shardmill("inspect", upload(tmp_path, "Scores\n\n" + DUMP), "--write", tmp_path / "spec.yaml")
    settings = yaml.safe_load((tmp_path / "spec.yaml").read_text())["csv"]
    assert in_order(tmp_path, "id\tv\n3\tC:\\temp\n", csv=settings).rows() == [{"id": 3, "v": "C:\\temp"}]


TYPED = {"columns": {"id": {"type": "int64"}}, "bad_rows": {"max": 10}}
LONG = "x" * 1000


@pytest.mark.parametrize("settings", [{}, TYPED, {**TYPED, "csv": {"skip_rows": 0, "skip_footer": 1}}])
@pytest.mark.parametrize("rows", [1, 300, 2200])
@pytest.mark.parametrize("between", ["\n", ",\n,\n", "\nReturns\n"])
def test_a_second_table_stops_the_build_wherever_it_starts(tmp_path, between, rows, settings):
    content = "id,text\n" + f"1,{LONG}\n" * rows + between + "order,reason\n7,late\n8,lost\n9,torn\n"
    line = 2 + rows + between.count("\n")
    with pytest.raises(DataError, match=rf"second table, from line {line}\.|line {line}\): a second table"):
        in_order(tmp_path, content, **settings)


@pytest.mark.parametrize("range_size", [3, 10**6])
def test_words_below_a_gap_are_judged_alike_wherever_a_range_ends(tmp_path, range_size):
    content = "id,text\n1,a\n\nno,why\nx,b\ny,c\n7,d\n8,e\n9,f\n10,g\n11,h\n12,i\n"
    dataset = in_order(tmp_path, content, range_size=range_size, **TYPED)
    assert (dataset.column("id"), dataset.manifest.rejected_rows) == ([1, *range(7, 13)], 3)


def test_a_short_row_is_no_gap(tmp_path):
    content = "id,text\n1,a\n2\nno,why\n7,d\n8,e\n"
    assert in_order(tmp_path, content, csv={"pad_short_rows": True}, **TYPED).column("id") == [1, 2, 7, 8]


@pytest.mark.parametrize("shift", range(-2, 3))
def test_a_second_table_is_found_at_the_edge_of_a_range(tmp_path, shift):
    rows = f"1,{LONG}\n" * 2200
    with pytest.raises(DataError, match="a second table"):
        in_order(tmp_path, f"id,text\n{rows}\nno,why\n7,a\n8,b\n", range_size=len(rows) + shift, **TYPED)


@pytest.mark.parametrize(
    ("header", "settings"),
    [
        ("n,id,x", {}),
        ("ID,N,y", {}),
        ("sku,price,tax", {}),
        ("n,id,x", TYPED),
        ("key,n,y", TYPED),
        ("sku,price,tax", TYPED),
    ],
)
def test_a_second_table_needs_no_gap_above_it(tmp_path, header, settings):
    content = f"id,n,x\n1,10,5\n2,20,6\n{header}\n30,3,7\n"
    with pytest.raises(DataError, match=r"line 4\): a second table") as stop:
        in_order(tmp_path, content, **settings)
    assert in_order(tmp_path, content, **settings, **proposals(str(stop.value))[0]).manifest.rows >= 3


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\nd,d,e\nb,a,a\ne,e,f\n",
        "name,type,table\nid,int,users\ntype,name,users\nage,int,pets\n",
        "q,r,s\n1,2,3\nred,tall,old\n4,5,6\nblue,low,new\n7,8,9\n",
    ],
)
def test_words_that_are_values_are_no_second_table(tmp_path, text):
    rows = in_order(tmp_path, text, csv={"header": True}).rows()
    assert [",".join(row.values()) for row in rows] == text.splitlines()[1:]


@pytest.mark.parametrize("bad", ["error,timeout,unknown,ann", "oops,,,n", "oops,lost,,by"])
def test_a_bad_row_of_words_is_no_second_table(tmp_path, bad):
    dataset = in_order(tmp_path, f"id,n,x,by\n1,10,5,ann\n{bad}\n2,20,6,ann\n3,30,7,bo\n", **TYPED)
    assert (dataset.column("id"), dataset.manifest.rejected_rows) == ([1, 2, 3], 1)


@pytest.mark.parametrize("header", ["city,name", "City,Name"])
def test_a_second_table_is_found_among_rows_of_text(tmp_path, header):
    with pytest.raises(DataError, match=r"line 4\): a second table"):
        in_order(tmp_path, f"name,city\nann,york\nbo,bath\n{header}\nely,cy\n")


def test_units_markers_and_a_footer_are_no_second_table(tmp_path):
    dataset = in_order(tmp_path, "id,n,x\nno,m,kg\n1,10,5\n?,?,?\n2,20,6\nend,of,file\n", **TYPED)
    assert (dataset.column("id"), dataset.manifest.rejected_rows) == ([1, 2], 3)


def test_bad_rows_and_a_repeated_header_beside_gaps_are_no_second_table(tmp_path):
    content = "id,n\n1,10\n\nid,n\n2,20\n\nlost,30\n4,40\nnot,here\n5,50\n\nThe end\n"
    dataset = in_order(tmp_path, content, **TYPED)
    assert (dataset.column("id"), dataset.manifest.rejected_rows) == ([1, 2, 4, 5], 4)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_an_escaped_line_break_beside_escaped_quotes(tmp_path, delimiter):
    content = '1,"de","first\\\nsecond",3\n2,"en","a \\"b\\"",4\n'.replace(",", delimiter)
    assert in_order(tmp_path, content).column("column_3") == ["first\nsecond", 'a "b"']


def test_a_backslash_at_the_end_of_a_row_beside_escaped_quotes_stays(tmp_path):
    content = 'id,v\n1,"a \\"b\\""\n2,C:\\temp\\\n3,c\n'
    assert in_order(tmp_path, content).column("v") == ['a "b"', "C:\\temp\\", "c"]


DECLARED_DATES = {"columns": {"d": {"type": "timestamp"}}, "bad_rows": {"max": 5}}
DAY_FIRST = "d,x\n25/01/2026,1\n"


@pytest.mark.parametrize(
    ("earlier", "later", "cause"),
    [
        ([(DAY_FIRST, DECLARED_DATES)], "d,x\n03/25/2026,2\n03/04/2026,3\n", "the other order"),
        ([(DAY_FIRST, DECLARED_DATES)], "d;x\n03/04/2026;3\n", "another delimiter"),
        (
            [(DAY_FIRST, {}), ("d,x\n01/02/2026,2\n", {"columns": {"d": {"format": "day_first"}}})],
            "d,x\n03/04/2026,3\n",
            "no longer has the format",
        ),
    ],
)
def test_dates_take_no_doubtful_order_from_the_published_ones(tmp_path, earlier, later, cause):
    for content, settings in earlier:
        in_order(tmp_path, content, **settings)
    settings, source = earlier[0][1], upload(tmp_path, later)
    with pytest.raises(DataError, match=rf"{cause}.*Set columns\.d\.format"):
        in_order(tmp_path, source, **settings)
    advised = in_order(tmp_path, source, columns={"d": {"type": "timestamp", "format": "month_first"}})
    assert advised.column("d")[-1] == "2026-03-04T00:00:00Z"


def test_dates_take_no_order_from_a_file_of_their_build_with_another_delimiter(tmp_path):
    with pytest.raises(DataError, match=r"0001\.csv.*another delimiter"):
        in_order(tmp_path, [DAY_FIRST, "d;x\n03/04/2026;3\n"])
    alike = in_order(tmp_path / "alike", [DAY_FIRST, "d,x\n03/04/2026,3\n"])
    assert alike.column("d")[-1] == "2026-04-03T00:00:00Z"

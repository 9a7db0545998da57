import pytest

from shardmill.errors import DataError, SpecError
from tests.support.datasets import in_order


def column(tmp_path, cells, rule=None, **settings):
    text = "n|x\n" + "".join(f"{n}|{cell}\n" for n, cell in enumerate(cells))
    csv = {"delimiter": "|", "header": True, **settings.pop("csv", {})}
    return in_order(tmp_path, text, csv=csv, columns={"x": rule or {}}, **settings)


def day(text):
    return f"{text}T00:00:00Z"


@pytest.mark.parametrize(
    ("cells", "type_", "values"),
    [
        (["1", "", "-3", "+4"], "int64", [1, None, -3, 4]),
        (["9223372036854775807", "NA", "NULL", "#N/A", "\\N"], "int64", [2**63 - 1, None, None, None, None]),
        (["1", "2.5", "1e3", "-inf", "NaN"], "float32", [1.0, 2.5, 1000.0, float("-inf"), None]),
        (["\N{MINUS SIGN}7", "\N{MINUS SIGN}0.50000000000000000001"], "float32", [-7.0, -0.5]),
        (["16777215", "0.5"], "float32", [16777215.0, 0.5]),
        (["16777216", "0.5"], "float64", [16777216.0, 0.5]),
        (["1e-60", "1"], "float64", [1e-60, 1.0]),
        (["true", "FALSE", "NA"], "bool", [True, False, None]),
        (
            ["2026-01-31", "2024/2/29", "5-Mar-2026"],
            "timestamp",
            [day("2026-01-31"), day("2024-02-29"), day("2026-03-05")],
        ),
        (["January 5, 2026 1:02 PM"], "timestamp", ["2026-01-05T13:02:00Z"]),
        (
            ["2026-01-31T23:30:00.25-01:00", "1969-12-31 12:00 AM UTC"],
            "timestamp",
            ["2026-02-01T00:30:00.250000Z", day("1969-12-31")],
        ),
        (["01.02.2026", "13.02.2026"], "timestamp", [day("2026-02-01"), day("2026-02-13")]),
        (["1/2/2026", "2/13/2026"], "timestamp", [day("2026-01-02"), day("2026-02-13")]),
        (["NA", "FR", "", "\\N"], "string", ["NA", "FR", None, None]),
    ],
)
def test_a_type_is_inferred(tmp_path, cells, type_, values):
    dataset = column(tmp_path, cells)
    assert (dataset.types["x"], dataset.column("x")) == (type_, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["00501", "12"],
        ["007.5", "1.5"],
        ["0x1F", "2"],
        ["636e1082", "12345678"],
        ["12345e10", "12345678"],
        ["9223372036854775808", "1"],
        ["9007199254740993", "0.5"],
        ["+14155552671", "+14155552672"],
        ["1_000", "2"],
        ["-", ".", "e5", "1e", "1"],
        ["true", "1"],
        ["yes", "no"],
        ["2026-02-30", "2026-01-01"],
        ["2026-01-01 24:00", "2026-01-01"],
        ["2026-01-01T00:00:00.123456789"],
        ["13/01/2026", "01/13/2026"],
        ["01/02/26"],
        ["1.2.3", "10.0.0.1"],
    ],
    ids=lambda cells: cells[0],
)
def test_what_a_type_would_change_stays_text(tmp_path, cells):
    dataset = column(tmp_path, cells)
    assert (dataset.types["x"], dataset.column("x")) == ("string", cells)


@pytest.mark.parametrize(("late", "type_", "first"), [("0.5", "float32", 7.0), ("00501", "string", "7")])
def test_one_cell_that_no_sample_sees_changes_the_column_in_every_shard(tmp_path, late, type_, first):
    lines = ["7," + "p" * 100] * 60_000
    lines[22_000] = f"{late},p"
    dataset = in_order(tmp_path, "x,pad\n" + "\n".join(lines), output={"shard_size": "1MB"})
    values = dataset.column("x")
    assert (dataset.types["x"], values.count(first), str(values[22_000])) == (type_, 59_999, late)
    assert len(dataset.manifest.shards) > 5
    assert list((tmp_path / "dataset/builds").glob("*/reconvert.json")), (
        "the first guess was meant to be wrong"
    )


def test_cells_of_rejected_rows_are_no_evidence(tmp_path):
    dataset = in_order(
        tmp_path, "a,b\n1,2\nword,x\n3,4\n", columns={"b": {"type": "int64"}}, bad_rows={"max": 1}
    )
    assert dataset.column("a") == [1, 3]


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (
            ["01/02/2026", "03/04/2026"],
            "could have its day or its month first, so the column stays text. If the day is first",
        ),
        (
            [*map(str, range(50)), "oops", "?"],
            '(line 52), column "x": "oops" is not a number. 2 of 52 values',
        ),
        (["1\xa0234", "5"], 'set csv.decimal: "." and csv.thousands: " "'),
        (["$1.50", "$2"], 'column "x" stays text because of "$1.50". Its numbers are formatted'),
        (["(1.5)", "2-", "50%"], "export them without formatting"),
        (["2026-01-31"] * 50 + ["0000-00-00"], '(line 52), column "x": "0000-00-00" is not a date. 1 of 51'),
        (["TBD"] + ["31.01.2026"] * 50, '(line 2), column "x": "TBD" is not a date. 1 of 51'),
        (["2026-01-31", "2026-02-01", "46000"], '"46000" is not a date'),
        (["31/01/26", "01/02/26"], 'If it is 31 January 2026, set columns.x.format: "%d/%m/%y"'),
        (["2026-01-05 10:00 CET"], "No common format reads all its dates"),
        (["1", "007"], '"007" would not survive as a number'),
        (["0.123456789"], '"x" had more; columns.NAME.type: float64 keeps them'),
        (["NA", "NA"], "every cell is missing or a marker"),
        (['"a\nb"'], "records that span lines: 1"),
    ],
)
def test_the_owner_is_told(tmp_path, cells, note):
    assert note in column(tmp_path, cells).notes


@pytest.mark.parametrize("range_size", [None, 64])
def test_a_stray_cell_among_dates_is_found_however_the_source_is_cut(tmp_path, range_size):
    cells = ["2026-01-31"] * 40 + ["soon"] + ["2026-02-01"] * 40
    dataset = column(tmp_path, cells, request={"range_size": range_size})
    assert '(line 42), column "x": "soon" is not a date. 1 of 81' in dataset.notes


def test_a_date_among_words_gets_no_note(tmp_path):
    assert not column(tmp_path, ["red", "green", "2026-01-31"]).notes


def test_a_code_that_arrives_among_published_integers_is_advised_to_be_text(tmp_path):
    column(tmp_path, ["10115"])
    with pytest.raises(DataError, match=r'"01067" does not fit .* set columns.x.type: string'):
        column(tmp_path, ["01067"])


@pytest.mark.parametrize(
    ("rule", "cells", "values"),
    [
        ({"type": "string"}, ["1", "NA"], ["1", "NA"]),
        ({"type": "int64"}, ["007", "3.0", "1e3"], [7, 3, 1000]),
        ({"type": "float64"}, ["0.1234567890123", "99999999999999999999"], [0.1234567890123, 1e20]),
        ({"type": "bool"}, ["Yes", "n", "1", "0", "T"], [True, False, True, False, True]),
        ({"type": "timestamp"}, ["02/01/2026", "31/01/2026"], [day("2026-01-02"), day("2026-01-31")]),
        ({"format": "month_first"}, ["02/01/2026"], [day("2026-02-01")]),
        ({"format": "%y%m%d"}, ["260131", "NA"], [day("2026-01-31"), None]),
        (
            {"type": "list<float32>"},
            ["[0.1, 2]", "[]", "", "[1 2.5]", "3,nan"],
            [[0.1, 2.0], [], None, [1.0, 2.5], [3.0, None]],
        ),
        ({"type": "list<float64>"}, ["[0.12345678901234568]"], [[0.12345678901234568]]),
        ({"type": "list<int64>", "length": 2}, ["{1,-2}", "NA"], [[1, -2], None]),
        (
            {"type": "list<string>"},
            ["['a', 'b, c']", '["é"]', "x, y", "[]"],
            [["a", "b, c"], ["é"], ["x", "y"], []],
        ),
        (
            {"type": "list<string>"},
            ["['a' 'b']", '{"a,b",c}', "('a',)", "it's, ok"],
            [["a", "b"], ["a,b", "c"], ["a"], ["it's", "ok"]],
        ),
        ({"scale": 1e19}, ["1"], [1e19]),
        ({"missing": ["-999"]}, ["-999", "1"], [None, 1]),
        ({"missing": []}, ["NA", "\\N", "1"], ["NA", "\\N", "1"]),
        ({"decimal": ","}, ["1,007"], [1.007]),
        ({"labels": {"1": "card", "2": "cash"}}, ["2", "", "NA", "1"], ["cash", None, None, "card"]),
        ({"labels": {"NA": 0, "FR": 1}}, ["FR", "NA"], [1, 0]),
        ({"offset": 1}, ["-1", "0", "1", ""], [0, 1, 2, None]),
        ({"scale": 0.5, "offset": 1}, ["1", "4"], [1.5, 3.0]),
        ({"scale": 10**9}, ["0.5", "1"], [5e8, 1e9]),
        ({"offset": 1}, ["9007199254740993"], [9007199254740994]),
    ],
    ids=str,
)
def test_a_column_is_read_as_the_spec_says(tmp_path, rule, cells, values):
    found = column(tmp_path, cells, rule).column("x")
    assert (found, [type(value) for value in found]) == (values, [type(value) for value in values])


@pytest.mark.parametrize(
    ("rule", "cell", "problem"),
    [
        ({"type": "int64"}, "1.5", "is not an int64"),
        ({"type": "int64"}, "9223372036854775808", "is not an int64"),
        ({"type": "float32"}, "1e39", "is not a float32"),
        ({"type": "float64"}, "636e1082", "is not a float64"),
        ({"type": "bool"}, "2", "is not a bool"),
        ({"type": "timestamp"}, "01/02/2026", "is not a timestamp. If the day is first"),
        ({"format": "day_first"}, "01/13/2026", "is not a timestamp"),
        ({"format": "%Y%m%d"}, "20260230", "is not a timestamp"),
        ({"type": "list<int64>"}, "[1,,2]", "is not a list<int64>"),
        ({"type": "list<float32>"}, "[1, 2", "is not a list<float32>"),
        ({"type": "list<float32>", "length": 3}, "[1, 2]", "is not a list<float32> of length 3"),
        ({"type": "list<string>"}, "['a', 1]", "is not a list<string>"),
        ({"labels": {"1": "card"}}, "3", "is not in its label table"),
        ({"scale": 2}, "abc", "is not a number"),
    ],
    ids=str,
)
def test_a_declared_type_is_binding(tmp_path, rule, cell, problem):
    with pytest.raises(DataError) as raised:
        column(tmp_path, [cell], rule)
    assert f'0000.csv, byte 4 (line 2): column "x": "{cell}" {problem}' in str(raised.value)


def test_listed_markers_are_missing_in_text_too_and_leave_the_usual_ones(tmp_path):
    dataset = in_order(tmp_path, "a,b\n?,?\nx,NA\ny,1\n", csv={"missing": ["?"]})
    assert (dataset.column("a"), dataset.column("b")) == ([None, "x", "y"], [None, None, 1])


@pytest.mark.parametrize(
    ("separator", "cell"),
    [(",", "1,234,567"), (" ", "1 234\xa0567"), (" ", "1\u202f234\u202f567"), ("'", "1'234'567")],
)
def test_thousands_separators(tmp_path, separator, cell):
    assert column(tmp_path, [cell, "8"], csv={"thousands": separator}).column("x") == [1234567, 8]


@pytest.mark.parametrize("brackets", ["[]", "{}", "()"])
def test_the_advice_on_lists_keeps_the_empty_ones(tmp_path, brackets):
    cells = ["1,2".join(brackets), brackets, ""]
    (note,) = column(tmp_path / "inferred", cells).manifest.notes
    assert note.endswith("If these are lists, set columns.x.type: list<int64>.")
    assert column(tmp_path / "advised", cells, {"type": "list<int64>"}).column("x") == [[1, 2], [], None]


def test_a_default_must_suit_the_settled_type(tmp_path):
    assert column(tmp_path, ["1", ""], {"default": -1}).manifest.columns[1].default == -1
    with pytest.raises(SpecError, match=r'columns\.x\.default: "none" is not an int64'):
        column(tmp_path / "other", ["1"], {"default": "none"})

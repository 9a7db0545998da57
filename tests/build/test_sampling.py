"""Planning parses few records of a build's later files, and each is still read as it would be alone."""

import pytest

from shardmill.build.plan import draft
from shardmill.build.planning.survey import Samples
from shardmill.build.sense import Request, changes
from shardmill.errors import DataError
from shardmill.schema.recipes import Schema
from shardmill.sources.text.cells import CellParser
from shardmill.spec.spec import Spec
from tests.support.builds import planned
from tests.support.datasets import Converted, convert, upload

ROWS, MIDDLE = 8000, 4000


def days(tmp_path, middle=None, last=None, when="2026-01-31"):
    """Write five files. In the fifth, the middle row and the last one can be others."""
    for day in range(5):
        rows = [f"{day * ROWS + row},{when:10},{row % 7},{row % 3}" for row in range(ROWS)]
        if day == 4:
            rows[MIDDLE], rows[-1] = middle or rows[MIDDLE], last or rows[-1]
        path = upload(tmp_path, "\n".join(["id,when,amount,kind", *rows, ""]), f"day_{day}.csv")
    return path.parent


@pytest.fixture
def parsed(monkeypatch):
    """The number of cells in each call of the parser."""
    sizes, parse = [], CellParser.parse

    def counting(parser, text, cells):
        sizes.append(cells.size)
        return parse(parser, text, cells)

    monkeypatch.setattr(CellParser, "parse", counting)
    return sizes


def test_only_the_first_file_is_parsed_whole(tmp_path, parsed):
    planned(days(tmp_path), tmp_path / "dataset")
    assert parsed.count(4 * ROWS) == 2  # to find the types, and then under them


def test_once_the_types_are_published_a_file_is_parsed_once(tmp_path, parsed):
    folder = days(tmp_path)
    convert(tmp_path, folder / "day_0.csv")
    parsed.clear()
    planned(folder / "day_1.csv", tmp_path / "dataset")
    assert parsed.count(4 * ROWS) == 1


@pytest.mark.parametrize(
    ("cell", "value", "type_"),
    [('"1,007,000"', 1007000, "int64"), ("2.5", 2.5, "float32")],
)
def test_a_cell_in_the_middle_of_a_later_file_decides_its_style_and_the_type(tmp_path, cell, value, type_):
    done = convert(tmp_path, days(tmp_path, middle=f"-1,2026-01-31,{cell},0"))
    assert done.types["amount"] == type_
    assert [row["amount"] for row in done.rows() if row["id"] == -1] == [value]


@pytest.mark.parametrize(
    "cell", ['"1,007"', "1.007.000", '"two\nlines"', r"C:\\data", '"a\\"b"', "1 234.5", "x"]
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_brief_probe_finds_the_same_dialect(tmp_path, cell, delimiter):
    path = days(tmp_path, middle="-1,2026-01-31,CELL,0") / "day_4.csv"
    path.write_text(path.read_text().replace(",", delimiter).replace("CELL", cell))
    (file,) = changes(Spec(), Request(named=(str(path),)), None).new
    whole, brief = (Samples(file, Schema(Spec(), None), brief=brief) for brief in (False, True))
    assert brief.table == whole.table
    assert sum(len(records.faults) for records in brief.records) < 0.7 * ROWS


@pytest.mark.parametrize("row", ["-1,2026-01-31,many,0", "-1,2026-01-31,1,0,0"])
def test_a_bad_row_in_the_middle_of_a_later_file_refuses_only_that_file(tmp_path, row):
    with pytest.raises(DataError, match=f"day_4.csv, .*line {MIDDLE + 2}"):
        convert(tmp_path, days(tmp_path, middle=row), columns={"amount": {"type": "int64"}})
    assert Converted.at(tmp_path / "dataset").manifest.rows == 4 * ROWS


def test_a_second_table_in_the_middle_of_a_later_file_refuses_it(tmp_path):
    with pytest.raises(DataError, match=r"day_4\.csv, .*a second table starts here"):
        convert(tmp_path, days(tmp_path, middle="\nkey,day,price,class"), bad_rows={"max": 10})


def test_a_total_at_the_end_of_a_later_file_is_found(tmp_path):
    with pytest.raises(DataError, match=r'day_4\.csv: its last row starts with "Total"'):
        convert(tmp_path, days(tmp_path, last="Total,,9,"), columns={"id": {"type": "string"}})


def test_dates_whose_order_rests_on_evidence_are_all_sampled(tmp_path, parsed):
    planned(days(tmp_path, when="31/01/2026"), tmp_path / "dataset")
    assert parsed.count(4 * ROWS) == 2 + 4


@pytest.mark.parametrize("others", ["", "2026-01-31"])
def test_a_date_in_the_middle_of_a_later_file_gives_a_declared_timestamp_its_order(tmp_path, others):
    folder = days(tmp_path, middle="-1,13/02/2026,1,0", when=others)
    done = convert(tmp_path, folder, columns={"when": {"type": "timestamp"}})
    assert [row["when"] for row in done.rows() if row["id"] == -1] == ["2026-02-13T00:00:00Z"]


def test_a_column_that_has_shown_no_value_is_sampled_in_full(tmp_path):
    done = convert(tmp_path, days(tmp_path, middle="-1,01/02/2026,1,0", when=""))
    assert "If the day is first, set columns.when.format: day_first" in done.notes


def test_a_later_file_is_cut_as_it_is_alone(tmp_path):
    folder, output = days(tmp_path), {"layout": "rows", "shard_size": "10.2MB"}
    path = folder / "day_4.csv"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:5000], *["1,,1,1\n"] * 20 * ROWS, *lines[-2000:]]))
    together, alone = (planned(one, tmp_path / "dataset", output=output).plan for one in (folder, path))
    assert together.cuts[-1] == alone.cuts[0]


def test_a_draft_needs_no_destination(tmp_path):
    drafted = draft(Spec(), Request(named=(str(upload(tmp_path, "n\n1\n2\n")),)), None)
    assert [column.type for column in drafted.plan.recipe.columns] == ["int64"]

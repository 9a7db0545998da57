"""A column's type changes, or stays, only with its owner's knowledge."""

import pytest

from shardmill.errors import DataError, SpecError
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload

PRICES = "id,price\n1,10\n2,20\n3,30\n"
REBUILD = {"request": {"rebuild": True}}


@pytest.mark.parametrize(
    ("published", "cell"),
    [
        ("10", "TBD"),
        ("0.5", "n.a."),
        ("10", "007"),
        ("2026-01-31", "soon"),
        ("2026-01-31", "5"),
        ("true", "?"),
    ],
)
def test_a_rebuild_stops_and_names_the_file_rather_than_make_text(tmp_path, published, cell):
    uri = convert(tmp_path, f"id,price\n1,{published}\n").uri
    late = upload(tmp_path, f"id,price\n2,{published}\n3,{cell}\n", "late.csv")
    with pytest.raises(DataError):
        convert(tmp_path, late)
    with pytest.raises(
        SpecError, match=rf'late\.csv.*line 3.*"{cell}".*columns.price.type: string'.replace("?", r"\?")
    ):
        convert(tmp_path, late, output={"layout": "rows"}, **REBUILD)
    assert Converted.at(uri).manifest.version == 1
    declared = in_order(tmp_path, late, columns={"price": {"type": "string"}}, **REBUILD)
    assert declared.column("price") == [published, published, cell]


def test_it_stops_for_a_cell_that_no_sample_sees_and_for_a_column_that_is_renamed(tmp_path):
    convert(tmp_path, PRICES)
    rows = f"{'1' * 15},5\n" * 200_000
    with pytest.raises(SpecError, match=r'line 200002\), column "cost": "TBD"'):
        convert(tmp_path, f"id,price\n{rows}1,TBD\n{rows}", rename={"price": "cost"}, **REBUILD)


def test_a_rebuild_still_takes_a_refused_file_and_widens_numbers(tmp_path):
    convert(tmp_path, PRICES)
    dataset = in_order(tmp_path, "id,price\n4,0.5\n", **REBUILD)
    assert dataset.column("price") == [10, 20, 30, 0.5]
    assert '"price" from int64 to float32' in dataset.notes


def test_a_rebuild_may_drop_a_label_table(tmp_path):
    source = upload(tmp_path, "id,kind\n1,a\n")
    convert(tmp_path, source, columns={"kind": {"labels": {"a": 0}}})
    assert convert(tmp_path, source, **REBUILD).column("kind") == ["a"]


def test_a_rebuild_does_not_swap_day_and_month(tmp_path):
    convert(tmp_path, ["id,day\n1,31/01/2026\n", "id,day\n2,01/02/2026\n"])
    with pytest.raises(SpecError, match=r"0000\.csv.*month_first, not day_first"):
        convert(tmp_path, upload(tmp_path, "id,day\n1,01/31/2026\n", "0000.csv"), **REBUILD)


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_mending_the_only_upload_gives_the_column_its_type(tmp_path, mode):
    assert convert(tmp_path, PRICES + "4,TBD\n", mode=mode).types["price"] == "string"
    mended = in_order(tmp_path, upload(tmp_path, PRICES, "0000.csv"), mode=mode)
    assert mended.column("price") == [10, 20, 30]
    assert '"price" from string to int64' in mended.notes
    command("verify", mended.uri, "--deep")


@pytest.mark.parametrize("departure", ["mend", "remove"])
def test_with_other_rows_published_every_version_says_that_a_rebuild_would(tmp_path, departure):
    uri = convert(tmp_path, [PRICES, PRICES + "4,TBD\n"]).uri
    if departure == "mend":
        convert(tmp_path, upload(tmp_path, PRICES + "4,40\n", "0001.csv"))
    else:
        command("remove", uri, tmp_path / "uploads/0001.csv")
    for dataset in (Converted.at(uri), convert(tmp_path, "id,price\n5,50\n")):
        assert dataset.types["price"] == "string"
        assert '"price" is text only because of files that have since been mended or removed' in dataset.notes
    command("convert", "--to", uri, "--rebuild")
    assert (Converted.at(uri).types["price"], Converted.at(uri).manifest.text_because) == ("int64", {})


def test_the_note_ends_when_the_type_is_declared_or_needed_again(tmp_path):
    for name, later in {"a": {"columns": {"price": {"type": "string"}}}, "b": {}}.items():
        convert(tmp_path / name, [PRICES, PRICES + "4,TBD\n"])
        convert(tmp_path / name, upload(tmp_path / name, PRICES + "4,40\n", "0001.csv"))
        assert (
            "is text only"
            not in convert(tmp_path / name, PRICES + ("5,50\n" if later else "4,?\n"), **later).notes
        )


def test_codes_stay_text_with_a_note_when_an_export_happens_to_have_none(tmp_path):
    convert(tmp_path, "id,zip\n1,00501\n2,10001\n", mode="replace")
    dataset = convert(tmp_path, upload(tmp_path, "id,zip\n1,10001\n", "0000.csv"), mode="replace")
    assert dataset.column("zip") == ["10001"]
    assert "columns.zip.type: string" in dataset.notes


def test_a_dataset_that_never_recorded_the_cause_gets_a_note_too(tmp_path):
    dataset = convert(tmp_path, PRICES + "4,TBD\n")
    for path in ("versions/000001.json", "latest.json"):
        dataset.folder.put(path, dataset.manifest.but(text_because={}))
    assert "Rebuild the dataset" in convert(tmp_path, upload(tmp_path, PRICES, "0000.csv")).notes


@pytest.mark.parametrize("first", [PRICES + "4,TBD\n", "id,price\n4,TBD\n"])
def test_an_upload_of_plain_numbers_into_a_text_column_gets_a_note(tmp_path, first):
    convert(tmp_path, first)
    assert "Rebuild the dataset" in convert(tmp_path, PRICES, csv={"missing": ["TBD"]}).notes


def test_a_mended_file_that_is_refused_leaves_the_text_shards_their_type(tmp_path):
    uri = convert(tmp_path, PRICES + "4,TBD\n").uri
    with pytest.raises(DataError, match="too many cells"):
        convert(tmp_path, [upload(tmp_path, PRICES + "4,4,4\n", "0000.csv"), PRICES])
    assert Converted.at(uri).manifest.version == 1

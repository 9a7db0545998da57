import pytest

from shardmill.errors import DataError, SpecError
from shardmill.schema.specs import load_spec
from tests.support.datasets import in_order, upload

TEXT = "id,f1,f2,note,label\n1,0.5,2,x,-1\n2,1.5,,y,1\n"


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"select": ["label", "f*"]}, ["f1", "f2", "label"]),
        ({"select": [1, -1]}, ["id", "label"]),
        ({"drop": ["f?", 4]}, ["id", "label"]),
        ({"select": "f*", "drop": "f2"}, ["f1"]),
        ({"rename": {"label": "y"}, "select": ["id", "label"]}, ["id", "y"]),
        ({"rename": {"label": "y"}, "select": ["id", "y"]}, ["id", "y"]),
    ],
)
def test_columns_are_chosen_and_keep_source_order(tmp_path, settings, names):
    assert list(in_order(tmp_path, TEXT, **settings).types) == names


def test_an_unselected_column_is_not_converted(tmp_path):
    assert in_order(tmp_path, TEXT, drop=["note"], columns={"note": {"type": "int64"}}).manifest.rows == 2


def test_a_name_beats_a_glob_in_columns(tmp_path):
    columns = {"f2": {"type": "int64"}, "f*": {"type": "float64", "default": 3}}
    dataset = in_order(tmp_path, TEXT, columns=columns)
    assert [(c.type, c.default) for c in dataset.manifest.columns[1:3]] == [("float64", 3.0), ("int64", 3)]


def test_columns_come_from_the_path(tmp_path):
    files = [upload(tmp_path, TEXT, f"dt=2026-01-{day}/city=S%C3%A3o/part.csv") for day in (30, 31)]
    dataset = in_order(tmp_path, files, path_columns=["dt", "city"], select=["id"])
    assert dataset.types == {"id": "int64", "dt": "timestamp", "city": "string"}
    assert dataset.rows()[2] == {"id": 1, "dt": "2026-01-31T00:00:00Z", "city": "São"}
    with pytest.raises(DataError, match="no folder dt=VALUE"):
        in_order(tmp_path, TEXT, path_columns=["dt", "city"], select=["id"])


def test_label_tables_come_from_files_beside_the_spec(tmp_path):
    (tmp_path / "names.csv").write_text("\ufeffcode,label\r\n-1,down\r\n1,up\r\n")
    (tmp_path / "codes.csv").write_text("label,code\nx,10\ny,20\n")
    (tmp_path / "spec.yaml").write_text("columns: {label: {labels: names.csv}, note: {labels: codes.csv}}")
    dataset = in_order(tmp_path, TEXT, **load_spec(tmp_path / "spec.yaml").recorded())
    assert (dataset.column("label"), dataset.column("note")) == (["down", "up"], [10, 20])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"select": ["lable"]}, r'select names "lable", but there is no such column. Did you mean label\?'),
        ({"drop": [9]}, r'drop names "9"'),
        ({"columns": {"zip": {"type": "string"}}}, r'columns names "zip"'),
        ({"rename": {"zip": "code"}}, r'rename names "zip"'),
        ({"split_by": ["user"], "splits": {"a": 0.5, "b": 0.5}}, r'split_by names "user"'),
        ({"drop": ["*"]}, r"leave no column"),
        ({"vectors": {"id": ["f*"]}}, r"vectors.id has the name of a column"),
        ({"vectors": {"a": ["f*"], "b": ["f1"]}}, r"in two vectors"),
        ({"vectors": {"a": ["note"]}, "columns": {"note": {"type": "string"}}}, r"a vector holds numbers"),
    ],
)
def test_a_spec_that_does_not_suit_the_columns_is_refused(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        in_order(tmp_path, TEXT, **settings)


def test_renaming_onto_another_column_is_refused(tmp_path):
    with pytest.raises(DataError, match='two columns called "id"'):
        in_order(tmp_path, TEXT, rename={"note": "id"})

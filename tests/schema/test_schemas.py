"""Later uploads, against what is already published."""

import pytest

from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, SpecError
from shardmill.schema.specs import parse_spec
from tests.support.datasets import Converted, in_order, upload

FIRST = "a,b\n1,x\n"
LAYOUTS = [{"layout": layout} for layout in ("rows", "blocks", "csv")]


def test_columns_match_by_name_and_published_types_bind(tmp_path):
    in_order(tmp_path, "a,b,c\n1.5,x,1\n")
    assert in_order(tmp_path, "c;b;a\n2.0;007;3\n").rows()[1] == {"a": 3.0, "b": "007", "c": 2}


@pytest.mark.parametrize("cell", ["1.5", "007", "word"])
def test_outgrowing_an_inferred_type_is_a_schema_error_and_never_a_reject(tmp_path, cell):
    in_order(tmp_path, FIRST, bad_rows={"max": 9})
    with pytest.raises(
        DataError,
        match=rf'line 3\), column "a": "{cell}" does not fit the published type, int64.*[Rr]ebuild',
    ):
        in_order(tmp_path, f"a,b\n2,y\n{cell},z\n", bad_rows={"max": 9})
    assert Converted.at(tmp_path / "dataset").manifest.version == 1


def test_a_misfit_that_no_sample_sees_is_found_too(tmp_path):
    in_order(tmp_path, FIRST)
    with pytest.raises(DataError, match=r'line 30002\), column "a": "0.5"'):
        in_order(tmp_path, "a,b\n" + f"1,{'p' * 99}\n" * 30_000 + "0.5,p\n" + f"1,{'p' * 99}\n" * 90_000)


@pytest.mark.parametrize("output", LAYOUTS, ids=str)
def test_a_column_that_has_had_no_value_is_not_bound(tmp_path, output):
    in_order(tmp_path, "a,b\n1,\n2,NA\n", output=output)
    dataset = in_order(tmp_path, "a,b\n3,0.5\n", output=output)
    assert (dataset.types["b"], dataset.column("b")) == ("float32", [None, None, 0.5])


@pytest.mark.parametrize("output", LAYOUTS, ids=str)
def test_new_and_absent_columns_are_errors_unless_allowed_and_then_read_as_missing(tmp_path, output):
    in_order(tmp_path, FIRST, output=output)
    with pytest.raises(
        DataError, match=r'has the new column "c" and lacks the column "b".*Set allow.new_columns'
    ):
        in_order(tmp_path, "a,c\n2,0.5\n", output=output)
    allow = {"new_columns": True, "absent_columns": True}
    dataset = in_order(tmp_path, tmp_path / "uploads/0001.csv", allow=allow, output=output)
    assert dataset.rows() == [{"a": 1, "b": "x", "c": None}, {"a": 2, "b": None, "c": 0.5}]


def test_the_files_of_one_build_settle_types_together_and_the_odd_one_out_is_refused(tmp_path):
    with pytest.raises(DataError, match=r'0000\.csv: it has the new column "other"'):
        in_order(tmp_path, ["other,b\n1,x\n", FIRST, "a,b\n0.5,y\n"])
    assert Converted.at(tmp_path / "dataset").column("a") == [1.0, 0.5]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"columns": {"a": {"type": "float32"}}}, "columns.a.type changed from int64 to float32"),
        ({"columns": {"a": {"offset": 1}}}, "columns.a.scale and offset changed"),
        ({"columns": {"b": {"labels": {"x": "y"}}}}, "columns.b.labels changed"),
        ({"output": {"layout": "rows"}}, "output.layout changed from blocks to rows"),
        ({"output": {"compression": "gzip"}}, "output.compression changed"),
        ({"splits": {"train": 0.5, "eval": 0.5}}, "splits changed"),
        ({"vectors": {"v": ["a"]}}, "vectors changed"),
        ({"sample": 0.5}, "sample changed"),
        ({"drop": ["b"], "allow": {"absent_columns": True}}, "what select and drop keep changed"),
        ({"rename": {"a": "b", "b": "a"}}, "rename.a changed from a to b"),
    ],
    ids=str,
)
def test_a_change_that_old_shards_cannot_serve_needs_a_rebuild(tmp_path, change, named):
    first = in_order(tmp_path, FIRST)
    old, new = tmp_path / "uploads/0000.csv", upload(tmp_path, "a,b\n2,x\n")
    for source in (old, new):
        with pytest.raises(SpecError, match=f"{named}.*[Rr]ebuild the dataset"):
            in_order(tmp_path, source, **change)
    rebuilt = in_order(tmp_path, new, request={"rebuild": True}, **change).manifest
    assert (rebuilt.version, rebuilt.operation, rebuilt.rows) == (2, "rebuild", 2)
    assert not {shard.path for shard in first.manifest.shards} & {shard.path for shard in rebuilt.shards}


def test_changes_that_old_shards_can_serve_need_none(tmp_path):
    in_order(tmp_path, FIRST, columns={"b": {"labels": {"x": 0}}})
    columns = {"a": {"type": "int64"}, "b": {"labels": {"x": 0, "y": 1}}}
    assert in_order(tmp_path, "a,b\n2,y\n", columns=columns, output={"shard_size": 999}).column("b") == [0, 1]
    columns["a"]["default"] = 7
    manifest = in_order(tmp_path, tmp_path / "uploads/0001.csv", columns=columns).manifest
    assert (manifest.version, manifest.columns[0].default, manifest.rows) == (3, 7, 2)


def test_shaping_may_change_for_columns_that_only_later_uploads_have(tmp_path):
    in_order(tmp_path, "a,b,old\n1,x,y\n", drop=["old"])
    later = in_order(tmp_path, "first,b,junk\n2,x,y\n", drop=["old", "junk"], rename={"first": "a"})
    assert later.column("a") == [1, 2]


def test_a_file_with_no_rows_does_not_set_the_columns(tmp_path):
    with pytest.raises(DataError, match=r"0000\.csv"):
        in_order(tmp_path, ["These files hold the sales of last year\n", FIRST])
    assert Converted.at(tmp_path / "dataset").rows() == [{"a": 1, "b": "x"}]


def test_a_rebuild_names_a_source_that_is_gone_and_stops_unless_told_to_drop_it(tmp_path):
    dataset = in_order(tmp_path, [FIRST, "a,b\n2,y\n"])
    (tmp_path / "uploads/0000.csv").unlink()
    spec = parse_spec(dataset.manifest.spec)
    with pytest.raises(DataError, match=r"gone or have changed:\n.*0000\.csv\n(?s:.*)drop_missing=True"):
        driver.run(spec, Request(rebuild=True))
    rebuilt = driver.run(spec, Request(rebuild=True, drop_missing=True)).manifest
    assert Converted(dataset.uri, rebuilt).column("a") == [2]
    assert rebuilt.shards[0].path != dataset.manifest.shards[1].path, "a rebuild must mend a damaged shard"


def test_a_rebuild_that_cannot_convert_a_published_source_publishes_nothing(tmp_path):
    dataset = in_order(tmp_path, ["a,b\n1,2\n", FIRST])
    with pytest.raises(DataError, match="is not an int64"):
        driver.run(
            parse_spec({**dataset.manifest.spec, "columns": {"b": {"type": "int64"}}}), Request(rebuild=True)
        )
    assert list(Folder(dataset.uri).list("versions/")) == ["versions/000001.json"]


def test_a_scaled_column_takes_long_integers_in_later_uploads_as_in_the_first(tmp_path):
    to_seconds = {"at": {"scale": 1e-9}}
    in_order(tmp_path, "at\n1700000000000000001\n", columns=to_seconds)
    dataset = in_order(tmp_path, "at\n1800000000000000001\n", columns=to_seconds)
    assert (dataset.types, dataset.column("at")) == ({"at": "float64"}, [1.7e9, 1.8e9])

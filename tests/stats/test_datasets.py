"""Statistics and gates from end to end: real conversions, read through the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.build.publish import publish
from shardmill.catalog.approvals import blocked_build
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, GateError, SpecError, UsageError
from tests.stats.uploads import Uploads, stats
from tests.support.datasets import shardmill as command


@pytest.fixture
def uploads(tmp_path):
    return Uploads(tmp_path)


def table(seed, rows, centre=0):
    rng = np.random.default_rng(seed)
    return {
        "x": np.round(rng.normal(centre, 10, rows), 3),
        "n": np.ma.masked_less(rng.integers(0, 50, rows), 5),
        "city": rng.choice(["Oslo", "Lima", "Pune"], rows, p=[0.6, 0.3, 0.1]),
    }


def assert_describes(found, *tables):
    x = np.concatenate([one["x"] for one in tables]).astype(np.float32).astype(float)
    n = np.ma.concatenate([one["n"] for one in tables])
    for name, values, missing in (("x", x, 0), ("n", n.compressed(), n.mask.sum())):
        column = found["columns"][name]
        assert (column["count"], column["missing"]) == (len(values), missing)
        assert (column["min"], column["max"]) == (values.min(), values.max())
        assert (column["mean"], column["std"]) == pytest.approx((values.mean(), values.std()), rel=1e-10)
        median, error = column["quantiles"]["0.5"], column["quantile_error"]
        assert (values < median).mean() - error <= 0.5 <= (values <= median).mean() + error
    cities, counts = np.unique(np.concatenate([one["city"] for one in tables]), return_counts=True)
    commonest = {entry["value"]: entry["count"] for entry in found["columns"]["city"]["commonest"]}
    assert commonest == dict(zip(cities, counts, strict=True))


def test_statistics_follow_the_rows_through_every_kind_of_version(uploads):
    settings = {"splits": {"train": 0.7, "eval": 0.3}, "output": {"shard_size": "64KiB"}}
    a, b, c, new_b = table(0, 9000), table(1, 40, centre=500), table(2, 700), table(3, 2000, centre=-9)
    assert len(uploads.convert({"a": a, "b": b}, runner={"workers": 2}, **settings).shards) > 10
    assert_describes(stats(uploads.uri), a, b)
    uploads.convert({"c": c}, **settings)
    assert_describes(stats(uploads.uri), a, b, c)
    uploads.convert({"b": new_b}, **settings)
    assert_describes(stats(uploads.uri), a, new_b, c)
    command("remove", uploads.uri, uploads.folder / "a.csv")
    assert_describes(stats(uploads.uri), new_b, c)
    assert_describes(stats(uploads.uri, "--version", 1), a, b)
    assert stats(uploads.uri, "--version", 1) == stats(uploads.uri, "--version", 1)

    data = shardmill.load(uploads.uri)
    x = np.concatenate([batch["x"] for batch in data.batches("eval", impute="zero")]).astype(float)
    assert stats(uploads.uri, "--split", "eval")["columns"]["x"]["mean"] == pytest.approx(x.mean(), rel=1e-10)
    assert data.statistics.split("eval")["x"].std == pytest.approx(x.std(), rel=1e-10)


def test_replace_mode_forgets_the_earlier_files(uploads):
    uploads.convert({"a": table(0, 50), "b": table(1, 60)}, mode="replace")
    uploads.convert({"c": table(2, 9)}, mode="replace")
    assert_describes(stats(uploads.uri), table(2, 9))


def test_rejects_and_wrong_guesses_leave_no_trace(uploads):
    text = "n,note\n" + '1,"a\n2,b\n"\n' * 40 + "9999,too,many\n" + "2.5,c\n"
    uploads.convert({"a": text}, bad_rows={"max": 1}, range_size=7, output={"shard_size": 200})
    found = stats(uploads.uri)["columns"]
    assert (found["n"]["count"], found["n"]["max"], found["note"]["distinct"]) == (41, 2.5, 2)


def test_a_column_is_missing_in_the_rows_from_before_it_had_values(uploads):
    uploads.convert({"a": "n,late\n1,\n2,\n"}, allow={"new_columns": True})
    assert stats(uploads.uri)["columns"]["late"]["missing"] == 2
    uploads.convert({"b": "n,late,new\n3,7,x\n"}, allow={"new_columns": True})
    found = stats(uploads.uri)["columns"]
    assert (found["late"]["missing"], found["late"]["mean"], found["new"]["missing"]) == (2, 7, 2)


def test_the_table_and_the_json_hold_awkward_values(uploads):
    text = 'x,[bold]when,note\n1.5,2024-05-01,\x1b[2J\ninf,2024-05-03,\x1b[2J\n2.5,,"b"\n'
    uploads.convert({"a": text}, columns={"x": {"type": "float32"}})
    printed = command("stats", uploads.uri).stdout
    for expected in ("[bold]when", "33.3%", "2024-05-02", r"\u001b[2J (66.7%)", "inf"):
        assert expected in printed
    strict = json.loads(command("stats", uploads.uri, "--json").stdout, parse_constant=pytest.fail)
    assert (strict["columns"]["x"]["max"], strict["columns"]["x"]["mean"]) == ("Infinity", 2)
    assert "It has: train" in command("stats", uploads.uri, "--split", "test", status=2).stderr


def test_statistics_can_be_turned_off(uploads):
    assert uploads.convert({"a": "n\n1\n"}, statistics=False).statistics is None
    assert "statistics: false" in command("stats", uploads.uri, status=2).stderr


def test_a_blocked_build_is_published_by_approval_without_converting_again(uploads, tmp_path):
    gates = [{"column": "x", "max_drift": 0.2}, {"max_row_change": 0.5, "action": "warn"}]
    assert not uploads.convert({"a": table(0, 500)}, gates=gates).approved
    uploads.write({"b": table(1, 500, centre=100)})
    blocked = command("convert", uploads.folder / "b.csv", "--to", uploads.uri, status=65)
    assert re.search(r'"x": the drift .* is (0.9\d*|1) \(Jensen-Shannon\); max_drift is 0.2', blocked.stderr)
    assert shardmill.load(uploads.uri).version == 1
    shards = {path: path.stat().st_mtime_ns for path in (tmp_path / "dataset/shards").iterdir()}
    assert f"The uploads: {uploads.folder}/b.csv." in blocked.stderr
    assert 'Blocked: Column "x": the drift' in command("show", uploads.uri).stdout

    assert re.search("Published version 2.*\n.*500 rows from b.csv", command("approve", uploads.uri).stdout)
    manifest = shardmill.load(uploads.uri).manifest
    assert manifest.approved
    assert [(result.passed, result.action) for result in manifest.gates] == [
        (False, "block"),
        (False, "warn"),
    ]
    assert shards == {path: path.stat().st_mtime_ns for path in (tmp_path / "dataset/shards").iterdir()}
    assert_describes(stats(uploads.uri), table(0, 500), table(1, 500, centre=100))
    assert "nothing to approve" in command("approve", uploads.uri, status=2).stderr


@pytest.mark.parametrize("withdraw", [Path.unlink, lambda path: path.write_text("n\n70\n")])
def test_a_blocked_upload_that_was_deleted_or_mended_cannot_be_approved(uploads, withdraw):
    gates = [{"column": "n", "max": 500}]
    uploads.convert({"a": "n\n1\n"}, gates=gates)
    with pytest.raises(GateError):
        uploads.convert({"b": "n\n7000\n"}, gates=gates)
    withdraw(uploads.folder / "b.csv")
    folder = Folder(uploads.uri)
    with pytest.raises(DataError, match=r"b\.csv has been overwritten or deleted"):
        publish(blocked_build(folder), approve=True)
    assert shardmill.load(uploads.uri).version == 1
    with pytest.raises(UsageError, match="nothing to approve"):
        blocked_build(folder)


def test_a_spec_that_drops_a_gate_gets_a_note(uploads):
    gates = [{"column": "n", "max": 500}]
    uploads.convert({"a": "n\n1\n"}, gates=gates)
    assert not uploads.convert({"b": "n\n2\n"}, gates=gates).notes
    (note,) = uploads.convert({"c": "n\n9999\n"}).notes
    assert note.startswith('The spec no longer has these gates of version 2: {"column": "n", "max": 500')


def test_a_warning_publishes(uploads):
    manifest = uploads.convert({"a": table(0, 50)}, gates=[{"column": "n", "max": 9, "action": "warn"}])
    assert (manifest.approved, [result.passed for result in manifest.gates]) == (False, [False])


def test_a_gate_on_an_unknown_column_fails_before_converting(uploads, tmp_path):
    with pytest.raises(SpecError, match="Did you mean city"):
        uploads.convert({"a": table(0, 50)}, gates=[{"column": "citi", "allowed": ["Oslo"]}])
    assert not (tmp_path / "dataset/shards").exists()

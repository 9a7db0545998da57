"""Datasets with every feature of a release, as it stored them, are read, added to and cared for."""

import json
from contextlib import suppress

import pytest

import shardmill
from shardmill.errors import FormatError
from tests.promises import features, histories, snapshots
from tests.promises.commands import lines, manifest, rows_by_split, run
from tests.promises.features import FOLDED_DAYS, SPECS, TOWNS, put, rows_of, upload_uri
from tests.promises.histories import dataset_uri
from tests.promises.recordings import GOLDEN, broken, recorded

RELEASES = {"0.2.0": ["ids", "unique", "folded"], "0.3.0": ["ids", "unique", "folded", "joined"]}
pytestmark = pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release, names in RELEASES.items() for name in names]
)

NEWEST = 10


@pytest.fixture
def dataset(bucket, release, name):
    snapshots.restore(GOLDEN / release / "histories.tar.xz", bucket)
    return dataset_uri(name)


def then(release, name, version=NEWEST):
    return recorded("histories", GOLDEN / release)[name]["versions"][str(version)]


def storage(version):
    names = [column["name"] for column in version["columns"]]
    return [names, *map(version.get, ("layout", "compression", "block_rows", "splitting"))]


def held(name):
    """The uploaded rows of the newest version, in the order in which they came."""
    days = [1, 3, *(FOLDED_DAYS if name == "folded" else ())]
    return [*(row for day in days for row in rows_of(day)), *rows_of(4, 30)]


def assert_holds(name, uploaded):
    """The newest version has what the spec makes of these rows, and its ids stand for their values."""
    stored = {row["id"]: row for rows in rows_by_split(dataset_uri(name)).values() for row in rows}
    expected = {row["id"]: row for row in uploaded}
    if name == "unique":
        expected = {row["id"]: row for row in {(r["user"], r["price"]): r for r in uploaded[::-1]}.values()}
    if name == "ids":  # even ids are thinned
        expected = {n: row for n, row in expected.items() if n % 10 != 9 and (n % 2 or n in stored)}
    assert (sorted(stored), manifest(dataset_uri(name))["rows"]) == (sorted(expected), len(expected))
    column = "payment" if name == "ids" else "pay"
    pay = [stored[n][column] for n in expected]
    if name != "folded":
        values = shardmill.load(dataset_uri(name)).vocabulary(column)
        pay = [values[id_] for id_ in pay]
    assert pay == [row["pay"] for row in expected.values()]
    if name == "joined":
        for n, row in expected.items():
            earlier = [
                one["pay"] for m, one in sorted(expected.items()) if m < n and one["user"] == row["user"]
            ]
            assert values[stored[n]["shop_town"]] == TOWNS[row["shop"]]
            assert stored[n]["visits"] == len(earlier)
            assert [values[id_] for id_ in stored[n]["seen"] or []] == earlier[-3:]
    run("verify", dataset_uri(name), "--deep")


def assert_unchanged(release, name, *versions):
    for version in versions:
        assert broken(then(release, name, version), histories.read(name, version, sample=False)) == []


def test_every_kept_version_reads_as_it_did(dataset, release, name):
    assert (
        broken(recorded("histories", GOLDEN / release)[name]["list"], lines("versions", dataset, "--json"))
        == []
    )
    assert_unchanged(release, name, 1, 4, 7, 8, 9, NEWEST)
    assert_holds(name, held(name))
    assert [shardmill.load(dataset, tag).version for tag in ("first", "prod")] == [1, 4]


def test_an_upload_changes_nothing_that_the_spec_leaves_unset(dataset, release, name, bucket, tmp_path):
    """What was removed or rolled back stays out, and the folder `day=6` adds no column."""
    settings = {key: value for key, value in SPECS[name].items() if key not in ("output", "fold_history")}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps({"source": f"gs://uploads/{name}", **settings}))
    put(bucket, name, 6, rows_of(6))
    run("convert", "--to", dataset, "--spec", spec)
    assert_holds(name, held(name) + rows_of(6))
    now = json.loads(bucket.get(f"{dataset}/latest.json"))
    assert storage(now) == storage(then(release, name)["manifest"])
    assert (now["format_version"], "folded_sources" in now) == (3, name == "folded")
    assert now["resolved"]["output"]["shuffle"] == (release == "0.2.0" and name != "unique")
    assert_unchanged(release, name, 1, NEWEST)


def test_a_lost_shard_comes_back_with_the_same_rows(dataset, release, name, bucket):
    """Their versions have expired, so this rests on the digests of the settings that the release stored."""
    put(bucket, name, 6, rows_of(6))
    run("convert", "--to", dataset)
    before = rows_by_split(dataset)
    for shard in then(release, name)["manifest"]["shards"]:
        bucket.delete(f"{dataset}/{shard['path']}")
    run("verify", dataset, status=65)
    with suppress(FormatError):  # the tagged versions have lost shards too
        shardmill.repair(dataset)
    assert rows_by_split(dataset) == before
    assert_holds(name, held(name) + rows_of(6))


def test_a_source_leaves_and_an_excluded_one_is_taken_again(dataset, name):
    run("remove", dataset, upload_uri(name, 1))
    assert_holds(name, held(name)[40:])
    run("convert", upload_uri(name, features.REMOVED), "--to", dataset, "--retake")
    assert_holds(name, held(name)[40:] + rows_of(features.REMOVED))


def test_a_rebuild_keeps_the_columns_the_ids_and_the_layout(dataset, release, name):
    run("convert", "--to", dataset, "--rebuild", "--workers", 1)
    assert_holds(name, held(name))
    assert storage(manifest(dataset)) == storage(then(release, name)["manifest"])


def test_it_is_compacted_cleaned_and_rolled_back(dataset, release, name, bucket):
    before = bucket.uris(dataset)
    run("compact", dataset)
    run("gc", dataset, "--keep", 1, "--grace", 0)
    assert set(before) - set(bucket.uris(dataset))
    assert_holds(name, held(name))
    assert_unchanged(release, name, 1, 4)
    run("rollback", dataset, "prod")
    assert rows_by_split(dataset) == then(release, name, 4)["rows"]
    run("verify", dataset, "--deep")

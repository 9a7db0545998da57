"""Which objects of a bucket are uploads, and when they are finished."""

import os
import time

import pytest

from shardmill.build.sense import sense
from shardmill.schema.specs import parse_spec

pytestmark = pytest.mark.cloud

QUIET = {"quiet_period": 600}


def ready(source="gs://uploads", **sensing):
    """The spec goes through its stored form, as it does on its way to the triggerer."""
    spec = parse_spec({"source": source, "destination": "gs://datasets/d", "sense": sensing})
    return [file.uri.removeprefix(f"{source}/") for file in sense(parse_spec(spec.recorded())).new]


@pytest.fixture
def put(bucket):
    def put(name, age=0):
        bucket.put(f"gs://uploads/{name}", b"n\n1\n")
        bucket.age(f"gs://uploads/{name}", age)

    return put


def test_an_object_waits_only_for_a_quiet_period_that_is_set(put):
    put("a.csv")
    assert (ready(), ready(interval=5), ready(quiet_period=0)) == (["a.csv"],) * 3
    assert ready(**QUIET) == []
    put("a.csv", age=601)
    assert ready(**QUIET) == ["a.csv"]


def test_an_export_waits_whole_and_holds_back_no_other(put):
    ages = {"new/0.csv": 1000, "new/day=1/1.csv": 550, "new/day=2/2.csv": 100}
    for name, age in {**ages, "new/before-a-pause.csv": 1700, "other/0.csv": 650}.items():
        put(name, age)
    assert ready(**QUIET) == ["new/before-a-pause.csv", "other/0.csv"]
    for name, age in ages.items():
        put(name, age + 501)
    assert set(ages) < set(ready(**QUIET))


def test_a_folder_that_never_pauses_is_still_taken(put):
    for n in range(26):
        put(f"{n}.csv", age=10 + 500 * n)
    assert ready(**QUIET) == ["24.csv", "25.csv"]


def test_a_local_file_waits_only_for_itself(bucket, tmp_path):
    for name, age in {"0.csv": 900, "1.csv": 400, "dated-ahead.csv": -9000}.items():
        (tmp_path / name).write_text("n\n1\n")
        os.utime(tmp_path / name, (0, time.time() - age))
    assert ready(str(tmp_path), **QUIET) == ["0.csv", "dated-ahead.csv"]


def test_an_empty_object_that_marks_a_folder_does_not_hide_its_files(bucket, put):
    bucket.put("gs://uploads/in", b"")
    assert ready("gs://uploads/in") == ["gs://uploads/in"]
    put("in/a.csv")
    assert ready("gs://uploads/in") == ["a.csv"]


def test_other_tools_temporary_objects_are_no_uploads(put):
    uploads = ["gcloud/a.csv", "my-gsutil/tmp/a.csv", "tmp/a.csv"]
    temporary = [
        "gcloud/tmp/parallel_composite_uploads/see_gcloud_storage_cp_help_for_details/1_a_0",
        "123/gsutil/tmp/parallel_composite_uploads/for_details_see/gsutil_help_cp/a_0",
        "out/beam-temp-part-0a1b/c2d3.part.csv",
        "out_$folder$",
        "b.csv._COPYING_",
        "c.csv.filepart",
    ]
    for name in (*uploads, *temporary):
        put(name)
    assert ready() == uploads
    assert ready("gs://uploads/gc*/**") == ["gs://uploads/gcloud/a.csv"]


def test_a_change_of_metadata_neither_hides_a_file_nor_renews_a_marker(bucket, put):
    for name, age in {"a.csv": 3000, "_SUCCESS": 2000, "half-of-the-next.csv": 1000}.items():
        put(name, age)
    bucket.relabel("gs://uploads/a.csv", scanned="yes")
    assert ready(marker="_SUCCESS") == ["a.csv"]
    assert "a.csv" in ready(**QUIET)
    bucket.relabel("gs://uploads/_SUCCESS", scanned="yes")
    assert ready(marker="_SUCCESS") == ["a.csv"]

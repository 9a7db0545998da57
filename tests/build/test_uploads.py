"""What each run takes from a folder that keeps changing."""

import os
import time

import pytest

from shardmill.build import driver
from shardmill.build.plan import plan
from shardmill.build.sense import Request, sense
from shardmill.catalog import history
from shardmill.catalog.folder import Folder
from shardmill.catalog.refusals import refusals
from shardmill.errors import DataError, UsageError
from shardmill.maintenance.remove import remove
from shardmill.schema.specs import parse_spec
from tests.support.builds import numbers
from tests.support.datasets import Converted, upload


class Watched:
    def __init__(self, root, source="uploads", **settings):
        self.root, self.folder = root, Folder(root / "dataset")
        self.settings = {
            "source": str(root / source),
            "destination": self.folder.uri,
            "sense": {"quiet_period": 0},
        }
        self.settings |= settings

    @property
    def spec(self):
        return parse_spec(self.settings)

    def put(self, name, *bounds):
        return upload(self.root, numbers(*bounds) if len(bounds) == 2 else bounds[0], name)

    def run(self, **request):
        return driver.run(self.spec, Request(**request))

    def values(self):
        return sorted(Converted.at(self.folder.uri).column("n"))


def test_a_new_file_adds_shards_and_the_old_ones_are_reused(tmp_path):
    watched = Watched(tmp_path)
    watched.put("a.csv", 0, 3)
    first = watched.run().manifest
    assert not sense(watched.spec)
    assert watched.run().manifest is None
    watched.put("b.csv", 3, 5)
    second = watched.run().manifest
    assert (second.version, second.shards[0], watched.values()) == (2, first.shards[0], [0, 1, 2, 3, 4])


def test_an_overwritten_file_replaces_its_rows_and_a_deleted_one_keeps_them_until_removed(tmp_path):
    watched = Watched(tmp_path)
    a, b = watched.put("a.csv", 0, 2), watched.put("b.csv", 2, 4)
    watched.run()
    watched.put("a.csv", 10, 13)
    b.unlink()
    watched.run()
    assert watched.values() == [2, 3, 10, 11, 12]
    remove(watched.folder, [str(b), str(a)])
    assert watched.run().manifest is None, "a removed file was sensed back in"
    assert watched.values() == []
    watched.put("a.csv", 20, 21)
    watched.run()
    assert watched.values() == [20]
    with pytest.raises(UsageError, match="has no source"):
        remove(watched.folder, ["nothing.csv"])


def test_replace_makes_each_version_exactly_the_present_files(tmp_path):
    watched = Watched(tmp_path, mode="replace")
    a, b = watched.put("a.csv", 0, 2), watched.put("b.csv", 2, 4)
    watched.run()
    a.unlink()
    watched.run()
    assert watched.values() == [2, 3]
    b.unlink()
    assert watched.run().manifest is None, "an empty listing was published"
    watched.put("c.csv", 4, 5)
    watched.put("d.csv", "n,v\n1\n")
    with pytest.raises(DataError, match=r"d\.csv"):
        watched.run()
    assert (watched.values(), bool(sense(watched.spec))) == ([2, 3], False)
    watched.put("d.csv", 5, 6)
    watched.run()
    assert watched.values() == [4, 5]


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_rollback_holds_until_there_is_a_new_upload(tmp_path, mode):
    watched = Watched(tmp_path, mode=mode)
    watched.put("a.csv", 0, 2)
    watched.run()
    watched.put("a.csv", 5, 8)
    watched.put("b.csv", 2, 4)
    watched.run()
    assert history.rollback(watched.folder, 1).version == 3
    assert (watched.run().manifest, watched.values()) == (None, [0, 1])
    watched.put("c.csv", 9, 10)
    watched.run()
    assert watched.values() == [0, 1, 9]
    watched.run(retake=True)
    assert watched.values() == [2, 3, 5, 6, 7, 9]


def test_in_replace_mode_only_a_rollback_keeps_the_rows_of_a_deleted_file(tmp_path):
    watched = Watched(tmp_path, mode="replace")
    a, b, _ = (watched.put(f"{n}.csv", n, n + 1) for n in range(3))
    watched.run()
    remove(watched.folder, [str(a)])
    b.unlink()
    watched.run()
    assert watched.values() == [2]
    history.rollback(watched.folder, 2)
    assert (watched.run().manifest, watched.values()) == (None, [1, 2])


def test_a_folder_whose_name_looks_like_a_glob(tmp_path):
    watched = Watched(tmp_path, "uploads/export [1]")
    watched.put("export [1]/a.csv", 0, 1)
    assert watched.run().manifest.rows == 1


def test_a_file_is_not_taken_while_it_is_being_written(tmp_path):
    watched = Watched(tmp_path, sense={"quiet_period": 3600})
    file = watched.put("a.csv", 0, 2)
    assert not sense(watched.spec)
    os.utime(file, (0, time.time() - 3601))
    assert [new.uri for new in sense(watched.spec).new] == [str(file)]


def test_an_export_is_taken_once_its_marker_is_newer_than_its_files(tmp_path):
    watched = Watched(tmp_path, sense={"marker": "_SUCCESS"})
    marker = watched.put("day1/_SUCCESS", "")
    os.utime(marker, (0, time.time() - 60))
    for name in ("day1/a.csv", "day1/part=2/b.csv", "day2/c.csv"):
        watched.put(name, 0, 1)
    assert not sense(watched.spec)
    marker.touch()
    assert [new.uri.rpartition("/")[2] for new in sense(watched.spec).new] == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("uploads", ["a.csv", "b.tsv", "c[1].csv", "d.csv"]),
        ("uploads/*.csv", ["a.csv", "c[1].csv"]),
        ("uploads/**/*.csv", ["a.csv", "c[1].csv", "d.csv"]),
        ("uploads/c[1].csv", ["c[1].csv"]),
        (".", ["a.csv", "b.tsv", "c[1].csv", "d.csv"]),
    ],
)
def test_a_source_is_a_file_a_folder_or_a_glob_and_never_the_dataset_or_a_hidden_file(
    tmp_path, source, names
):
    watched = Watched(tmp_path, source)
    files = ("a.csv", "b.tsv", "c[1].csv", "sub/d.csv", ".e.csv", "f.csv.part", "_temporary/g.csv")
    for n, name in enumerate(files):
        watched.put(name, n, n + 1)
    assert [one.uri.rpartition("/")[2] for one in watched.run().manifest.sources] == names
    assert not sense(watched.spec)


@pytest.mark.parametrize("good_rows_first", [0, 200_000])
def test_a_refused_file_blocks_no_other_and_waits_until_it_or_the_spec_changes(tmp_path, good_rows_first):
    watched = Watched(tmp_path)
    watched.put("bad.csv", numbers(100, 101 + good_rows_first) + "short\n")
    watched.put("good.csv", 0, 2)
    outcome = watched.run()
    with pytest.raises(DataError, match=r"bad\.csv, byte .* too few cells"):
        outcome.check()
    assert (watched.values(), bool(sense(watched.spec))) == ([0, 1], False)
    assert [refusal.uri for refusal in refusals(watched.folder)] == [str(tmp_path / "uploads/bad.csv")]
    watched.settings["schedule"] = "@daily"
    assert not sense(watched.spec)
    watched.settings["bad_rows"] = {"max": 1}
    assert sense(watched.spec)
    del watched.settings["bad_rows"]
    watched.put("bad.csv", 2, 3)
    watched.run().check()
    assert (watched.values(), refusals(watched.folder)) == ([0, 1, 2], [])


def test_many_small_files_share_a_few_workers(tmp_path):
    watched = Watched(tmp_path, runner={"kind": "kubernetes", "image": "worker"})
    for n in range(120):
        watched.put(f"{n}.csv", n, n + 1)
    assert plan(watched.spec).round("convert").workers == 1
    watched.run()
    assert watched.values() == list(range(120))

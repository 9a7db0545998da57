"""One file's trouble stops no other upload, advice works, and a killed command can be run again."""

import errno
import io
import os
import re
import shlex
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import shardmill
from shardmill.catalog.folder import Folder
from shardmill.catalog.leases import Process
from shardmill.catalog.waiting import to_decide
from shardmill.errors import DataError, GateError, UsageError
from shardmill.format.manifest import Manifest
from tests.support.advice import proposals
from tests.support.commands import command
from tests.support.datasets import Converted, upload
from tests.support.faults import crashing

UNIQUE = {"unique": ["k"]}
GATED = {**UNIQUE, "gates": [{"column": "v", "max": 100}]}


class Watched:
    """A dataset that takes whatever is new in a folder. A file is given as `v` by `k`."""

    def __init__(self, root, **settings):
        self.root, self.uri = root, str(root / "dataset")
        self.spec = {"source": str(root / "uploads"), **settings}

    def put(self, name, rows, more=""):
        return upload(self.root, "k,v\n" + "".join(f"{k},{v}\n" for k, v in rows.items()) + more, name)

    def convert(self, **options):
        return shardmill.convert(to=self.uri, spec=self.spec, **options)

    def add(self, name, rows, more=""):
        path = self.put(name, rows, more)
        self.convert()
        return path

    def blocked(self, name, rows):
        with pytest.raises(GateError) as raised:
            self.add(name, rows)
        return re.search(r"--build (\w+)", raised.value.worded("cli"))[1]

    @property
    def values(self):
        return sorted(Converted.at(self.uri).column("v"))


def follow(message):
    command(*shlex.split(re.search(r"To remove: shardmill (.*)", message)[1]))


@pytest.mark.parametrize("way_out", ["remove", "upload again"])
def test_an_overwrite_whose_loser_is_gone_is_refused_alone_until_that_is_mended(tmp_path, way_out):
    data = Watched(tmp_path, **UNIQUE)
    data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 2, 2: 3}).unlink()
    data.put("a.csv", {1: 4})
    with pytest.raises(DataError, match=r"a\.csv keeps its published rows.*gone or have changed: .*b\.csv"):
        data.add("c.csv", {5: 5})
    data.add("d.csv", {6: 6})
    assert data.values == [1, 3, 5, 6]
    shown = command("show", data.uri)
    follow(shown) if way_out == "remove" else data.put("b.csv", {1: 2, 2: 3})
    data.convert()
    assert data.values == ([4, 5, 6] if way_out == "remove" else [3, 4, 5, 6])
    assert "Refused" not in command("show", data.uri)


def test_a_chain_of_overwrites_waits_for_its_last_file_and_other_uploads_do_not(tmp_path):
    data = Watched(tmp_path, **UNIQUE)
    for name, rows in (("a.csv", {1: 1}), ("b.csv", {1: 2, 2: 3}), ("c.csv", {2: 4, 3: 5})):
        data.add(name, rows)
    data.put("a.csv", {7: 7}), data.put("b.csv", {8: 8}), data.put("c.csv", {9: 9}, "too,many,cells\n")
    with pytest.raises(DataError, match="too many cells"):
        data.add("d.csv", {6: 6})
    assert data.values == [1, 3, 5, 6]
    data.add("c.csv", {9: 9})
    assert data.values == [6, 7, 8, 9]


@pytest.mark.parametrize("act", ["remove", "overwrite"])
@pytest.mark.parametrize("more", [{}, {"where": "v < 50"}])
def test_a_published_file_is_not_judged_by_a_later_budget_for_bad_rows(tmp_path, act, more):
    data = Watched(tmp_path, **UNIQUE, **more, bad_rows={"max": 1})
    winner = data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 2, 2: 3}, "too,many,cells\n")
    del data.spec["bad_rows"]
    data.add("c.csv", {4: 4})
    shardmill.remove(data.uri, winner) if act == "remove" else data.add("a.csv", {1: 9})
    assert (data.values, shardmill.verify(data.uri, deep=True).rejected_rows) == ([2, 3, 4], 1)
    with pytest.raises(DataError, match="too many cells"):
        data.add("c.csv", {4: 4}, "too,many,cells\n")


@pytest.mark.parametrize("first", [True, False], ids=["new dataset", "published"])
@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"downsample": {"keep": 1}}, "weight"),
        ({"lineage": True}, "_source"),
        ({"derive": {"twice": "v * 2"}}, "twice"),
    ],
)
def test_a_file_with_a_column_that_the_spec_adds_is_refused_alone(tmp_path, settings, name, first):
    data = Watched(tmp_path, **settings, allow={"new_columns": True, "absent_columns": True})
    (data.put if first else data.add)("a.csv", {1: 1})
    upload(tmp_path, f"k,v,{name}\n2,2,7\n", "b.csv")
    with pytest.raises(DataError, match=f"b.csv: .*{name}") as raised:
        data.add("c.csv", {3: 3})
    assert data.values == [1, 3]
    (advice,) = proposals(str(raised.value))
    data.spec |= advice
    data.convert()
    assert data.values == [1, 2, 3]


def test_a_new_column_that_would_change_the_key_refuses_only_its_file(tmp_path):
    data = Watched(tmp_path, unique=["k*"], allow={"new_columns": True})
    data.add("a.csv", {1: 1})
    upload(tmp_path, "k,v,kind\n2,2,x\n", "b.csv")
    with pytest.raises(DataError, match=r"b\.csv: unique is"):
        data.add("c.csv", {3: 3})
    assert data.values == [1, 3]


@pytest.mark.parametrize("named", [True, False])
def test_a_file_that_is_refused_after_it_decided_a_type_holds_no_other_back(tmp_path, named):
    data = Watched(tmp_path, derive={"small": "k::TINYINT"})
    data.put("a.csv", {1: 1}), data.put("b.csv", {300: 1.5})
    with pytest.raises(DataError, match=r"b\.csv"):
        data.convert(source=tmp_path / "uploads" if named else None)
    assert (data.values, Converted.at(data.uri).types["v"]) == ([1], "int64")


def test_a_name_that_is_not_utf_8_holds_no_other_upload_back(tmp_path):
    data = Watched(tmp_path)
    misnamed = data.put(os.fsdecode(b"caf\xe9.csv"), {1: 1})
    data.add("b.csv", {2: 2})
    assert (data.values, "is not UTF-8" in Converted.at(data.uri).notes) == ([2], True)
    with pytest.raises(DataError, match="Rename it"):
        data.convert()
    misnamed.rename(misnamed.with_name("café.csv"))
    data.convert()
    assert data.values == [1, 2]


def test_a_file_that_may_not_be_read_is_refused_alone_until_it_may(tmp_path, monkeypatch):
    data, real_open = Watched(tmp_path), io.FileIO
    private = data.put("a.csv", {1: 1})

    def denying(path, *arguments, **options):  # root, who may run the tests, can read a file of any mode
        if path == str(private):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(io, "FileIO", denying)
        with pytest.raises(DataError, match=r"a\.csv: Permission denied"):
            data.add("b.csv", {2: 2})
        data.add("c.csv", {3: 3})
    assert data.values == [2, 3]
    data.convert()
    assert data.values == [1, 2, 3]


def test_an_object_that_may_not_be_read_is_refused_alone_until_it_may(tmp_path, bucket):
    data = Watched(tmp_path, source="gs://uploads/")
    bucket.put("gs://uploads/a.csv", b"k,v\n1,1\n")
    bucket.put("gs://uploads/b.csv", b"k,v\n2,2\n")
    for operation in ("stat", "read"):
        bucket.fail(403, operation, r"a\.csv", times=None)
    with pytest.raises(DataError, match=r"a\.csv: Cloud Storage answered 403"):
        data.convert()
    bucket.put("gs://uploads/c.csv", b"k,v\n3,3\n")
    data.convert()
    assert data.values == [2, 3]
    bucket.heal()
    data.convert()
    assert data.values == [1, 2, 3]


def test_a_file_with_one_other_header_is_told_of_rename(tmp_path):
    data = Watched(tmp_path)
    data.add("a.csv", {1: 1})
    upload(tmp_path, "k,value\n2,2\n", "b.csv")
    with pytest.raises(DataError) as raised:
        data.convert()
    data.spec |= proposals(str(raised.value))[0]
    data.convert()
    assert data.values == [1, 2]


def test_a_blocked_removal_that_was_overtaken_is_told_to_run_again(tmp_path):
    data = Watched(tmp_path, **GATED)
    first = data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 500})
    with pytest.raises(GateError):
        shardmill.remove(data.uri, first)
    data.add("c.csv", {3: 3})
    with pytest.raises(DataError, match="Run the same remove again"):
        shardmill.approve(data.uri)
    with pytest.raises(GateError):
        shardmill.remove(data.uri, first)
    shardmill.approve(data.uri)
    assert data.values == [3, 500]


@pytest.mark.parametrize("act", ["remove", "overwrite"])
def test_rows_that_come_back_are_gated(tmp_path, act):
    data = Watched(tmp_path, **GATED)
    winner = data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 999, 2: 2})
    with pytest.raises(GateError, match=r"(?s)rows that come back.* is 999.*published already: .*b\.csv"):
        shardmill.remove(data.uri, winner) if act == "remove" else data.add("a.csv", {3: 3})
    shardmill.gc(data.uri, keep=1, grace=0)
    assert (data.values, "Blocked" in command("show", data.uri)) == ([1, 2], True)
    assert shardmill.approve(data.uri).operation == ("remove" if act == "remove" else "convert")
    assert data.values == ([2, 999] if act == "remove" else [2, 3, 999])


@pytest.mark.parametrize("act", ["remove", "overwrite"])
def test_rows_that_were_approved_are_not_gated_again(tmp_path, act):
    data = Watched(tmp_path, **UNIQUE, gates=[*GATED["gates"], {"max_dropped": 0.4}])
    winner = data.add("a.csv", {1: 1})
    data.blocked("b.csv", {1: 5, 2: 999})
    shardmill.approve(data.uri)
    shardmill.compact(data.uri)
    shardmill.remove(data.uri, winner) if act == "remove" else data.add("a.csv", {3: 3})
    assert data.values == ([5, 999] if act == "remove" else [3, 5, 999])


def test_a_removal_is_not_gated_by_the_row_count_or_by_the_share_of_a_few_returning_rows(tmp_path):
    data = Watched(tmp_path, **UNIQUE, gates=[{"min_rows": 4}, {"column": "v", "max_missing": 0.4}])
    winner = data.add("a.csv", dict.fromkeys(range(4), 1))
    data.add("b.csv", {0: "", 5: 5, 6: 6})
    assert shardmill.remove(data.uri, winner).rows == 3


@pytest.mark.parametrize(
    "settings", [{}, {"mode": "replace"}, UNIQUE, {"columns": {"k": {"vocabulary": {}}}}], ids=str
)
def test_a_blocked_overwrite_outlives_the_version_that_it_was_built_on(tmp_path, settings):
    data = Watched(tmp_path, **settings, gates=GATED["gates"])
    data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 2, 2: 3})
    build = data.blocked("a.csv", {4: 999})
    for _ in range(2):
        shardmill.compact(data.uri)
        shardmill.gc(data.uri, keep=1, grace=0)
    assert 2 not in [one.version for one in shardmill.versions(data.uri)]
    shardmill.approve(data.uri, build)
    assert data.values == [2, 3, 999]
    shardmill.verify(data.uri, deep=True)


def _approve(data, winner):
    build = data.blocked("c.csv", {3: 999, 4: 4})
    data.add("d.csv", {4: 5})  # which overtakes its keys and its ids

    def approve():
        try:
            shardmill.approve(data.uri, build)
        except UsageError:
            assert 999 in data.values

    return approve, [1, 3, 5, 999]


def _repair(data, winner):
    for path in (*Path(data.uri).glob("shards/*"), Path(data.uri, "latest.json")):
        path.unlink()
    return lambda: shardmill.repair(data.uri), [1, 3]


def _untag(data, winner):
    shardmill.tag(data.uri, "prod")

    def untag():
        with suppress(UsageError):
            shardmill.untag(data.uri, "prod")

    return untag, [1, 3]


COMMANDS = {
    "approve": _approve,
    "remove": lambda data, winner: (lambda: shardmill.remove(data.uri, winner), [2, 3]),
    "rollback": lambda data, _: (lambda: shardmill.rollback(data.uri, 1), [1]),
    "repair": _repair,
    "compact": lambda data, _: (lambda: shardmill.compact(data.uri), [1, 3]),
    "gc": lambda data, _: (lambda: shardmill.gc(data.uri, keep=1, grace=0), [1, 3]),
    "tag": lambda data, _: (lambda: shardmill.tag(data.uri, "prod", 1), [1, 3]),
    "untag": _untag,
    "rebuild": lambda data, _: (lambda: data.convert(rebuild=True, new_vocabulary=True), [1, 3]),
}
CONVERTING = {"approve", "remove", "repair", "rebuild"}
"""These write about a hundred times, so only every ninth moment before or after a write is tried."""


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_that_is_killed_at_any_write_can_be_run_again(tmp_path, monkeypatch, name):
    data = Watched(tmp_path, **GATED, columns={"k": {"vocabulary": {}}})
    winner = data.add("a.csv", {1: 1})
    data.add("b.csv", {1: 2, 2: 3})
    run, expected = COMMANDS[name](data, winner)
    before, folder = shutil.copytree(data.uri, tmp_path / "before"), Folder(data.uri)
    dead = Process.this().but(pid=2**22 + 1)  # above the highest that Linux gives
    for moment in count(step=9 if name in CONVERTING else 1):
        shutil.rmtree(data.uri)
        shutil.copytree(before, data.uri)
        with monkeypatch.context() as patch, crashing(data.uri, moment) as crashed:
            patch.setattr(Process, "this", lambda: dead)
            run()
        if not crashed:
            break
        run()
        newest = shardmill.verify(data.uri, deep=True).version
        assert (data.values, to_decide(folder)) == (expected, []), crashed[0]
        assert folder.get("latest.json", Manifest).version == newest, crashed[0]
        copies = {path.read_bytes() for path in Path(data.uri).glob("tags*.json")}
        assert len(copies) <= 1, crashed[0]
    assert moment > 3

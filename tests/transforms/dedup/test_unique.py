"""`unique`: of the rows that share a key, the first stands, whatever happens to the dataset."""

import os
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import shardmill
from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.build.workers.local import run_locally
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, FormatError, GateError, ProofError
from shardmill.schema.specs import parse_spec
from shardmill.transforms.dedup.key_files import UnitKeys
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.faults import crashing, intercepted
from tests.support.vocabularies import values_of

UNIQUE = {"unique": ["k"], "csv": {"header": True}, "columns": {"k": {"type": "string"}}}
NAMES = st.sampled_from(["a.csv", "b.csv", "c.csv"])
KEYS = st.text("pqrs-", min_size=1, max_size=4)


def table(keys, tag):
    """Each row has a key, of which - is missing, and says which file and row it is."""
    return "k,row\n" + "".join(f"{key.strip('-')},{tag}{n}\n" for n, key in enumerate(keys))


def rows_of(uri, version=None):
    return sorted(Converted.at(uri, version).column("row"))


def first_rows(files):
    """The oracle. `files` are pairs of keys and a tag, in the order of their precedence."""
    rows = [(key, f"{tag}{n}") for keys, tag in files for n, key in enumerate(keys)]
    firsts = dict(reversed(rows))
    return sorted(row for key, row in rows if key == "-" or firsts[key] == row)


class Life(RuleBasedStateMachine):
    """The model holds each version's files, in the order in which they arrived."""

    def __init__(self, place):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name).resolve()
        self.uri = f"{place}-{self.root.name}"
        self.spec = parse_spec({**UNIQUE, "destination": self.uri})
        self.versions, self.clock = {}, 0

    def teardown(self):
        self.scratch.cleanup()

    @property
    def current(self):
        return self.versions[max(self.versions)] if self.versions else {}

    def committed(self, files):
        self.versions[versions.newest_number(Folder(self.uri))] = files

    def without(self, name):
        return {other: file for other, file in self.current.items() if other != name}

    def put(self, name, keys, clock):
        os.utime(upload(self.root, table(keys, f"{clock}:"), name), (0, clock))

    def restore(self):
        """Put the published files back, as an owner would for a build that needs them."""
        for name, file in self.current.items():
            self.put(name, *file)

    def write(self, name, keys):
        self.restore()
        self.clock += 1
        self.put(name, keys, self.clock)
        return Request(named=(str(self.root / "uploads" / name),)), {name: (keys, self.clock)}

    @initialize(keys=KEYS)
    def first_version(self, keys):
        self.convert("b.csv", keys)

    @rule(name=NAMES, keys=KEYS)
    def convert(self, name, keys):
        request, file = self.write(name, keys)
        driver.run(self.spec, request)
        self.committed(self.without(name) | file)

    @rule(name=NAMES, keys=KEYS, moment=st.integers(0, 110))
    def crash(self, name, keys, moment):
        request, file = self.write(name, keys)
        with crashing(self.uri, moment):
            driver.run(self.spec, request)
        if versions.newest_number(Folder(self.uri)) > max(self.versions):
            self.committed(self.without(name) | file)

    @precondition(lambda self: "a.csv" not in self.current)
    @rule(slow=KEYS, fast=KEYS)
    def race(self, slow, fast):
        rival = [lambda: self.convert("c.csv", fast)]
        request, file = self.write("a.csv", slow)

        def overtaken(build, name):
            run_locally(build, name)
            if name == "encode" and rival:
                rival.pop()()

        driver.run(self.spec, request, overtaken)
        self.committed(self.current | file)

    @precondition(lambda self: self.current)
    @rule()
    def rebuild(self):
        self.restore()
        driver.run(self.spec, Request(rebuild=True))
        self.committed(self.current)

    @precondition(lambda self: self.current)
    @rule(data=st.data())
    def remove(self, data):
        name = data.draw(st.sampled_from(sorted(self.current)))
        self.restore()
        assert shardmill.remove(self.uri, str(self.root / "uploads" / name)).operation == "remove"
        self.committed(self.without(name))

    @rule(data=st.data())
    def roll_back(self, data):
        target = data.draw(st.sampled_from([one.version for one in shardmill.versions(self.uri)]))
        shardmill.rollback(self.uri, target)
        self.committed(self.versions[target])

    @rule(keep=st.integers(1, 3))
    def compact_and_gc(self, keep):
        shardmill.compact(self.uri)
        self.committed(self.current)
        shardmill.gc(self.uri, keep=keep, grace=0)
        self.committed(self.current)

    @invariant()
    def the_first_row_of_each_key_stands(self):
        expected = first_rows((keys, f"{clock}:") for keys, clock in self.current.values())
        records = sum(len(keys) for keys, _ in self.current.values())
        dropped = shardmill.verify(self.uri).dropped.get("unique", 0)
        assert (rows_of(self.uri), dropped) == (expected, records - len(expected))


def test_the_rows_agree_with_the_model(place):
    examples = 2 if place.startswith("gs://") else 10
    run_state_machine_as_test(
        lambda: Life(place), settings=settings(max_examples=examples, stateful_step_count=12)
    )


@pytest.mark.parametrize(
    ("first", "second", "rule", "rows"),
    [
        ("7\n8", "7.0\n+8\n9", {"type": "int64"}, 3),
        ("0.0\n1.50", "-0.0\n15e-1\n1.6", {}, 3),
        ("2024-03-01T12:00:00Z", "2024-03-01 13:00:00+01:00\n2024-03-01", {}, 2),
        ("007\nabcdefghi", '7\n"abcdefghi"\nabcdefghj', {}, 4),
        ("a|b\nab", "a|b\nb|a", {"separator": "|"}, 3),
        ("Ann\nBo", "ANN\nCy", {"expr": "lower(value)"}, 3),
        ("a\nb\nc", "d\na", {"hash": 2}, 4),
    ],
)
@pytest.mark.parametrize("select", [["k", "v"], ["v"]])
def test_a_key_goes_by_its_value(tmp_path, first, second, rule, rows, select):
    settings = {**UNIQUE, "columns": {"k": rule}, "select": select}
    for keys in (first, second):
        dataset = convert(tmp_path, "k,v\n" + keys.replace("\n", ",x\n") + ",x\n", **settings)
    assert dataset.manifest.rows == rows


def test_a_key_of_several_columns(tmp_path):
    text = "a,b,row\nx,yz,0\nxy,z,1\nx,yz,2\nx,,3\nx,,4\n"
    assert in_order(tmp_path, text, unique=["b", "a"]).column("row") == [0, 1, 3, 4]


def test_many_buckets_files_and_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.transforms.dedup.stages._BYTES_PER_BUCKET", 2**15)
    monkeypatch.setattr("shardmill.transforms.dedup.reducer._DUPLICATES_PER_FILE", 500)
    monkeypatch.setattr("shardmill.rounds.slices._LEAST_SLICE", 2**12)
    monkeypatch.setattr("shardmill.transforms.dedup.first_rows._ADDED_AT_ONCE", 64)
    monkeypatch.setattr("shardmill.transforms.dedup.key_files._KEYS_PER_FILE", 300)
    monkeypatch.setattr("shardmill.rounds.parts._WORTH_A_PROCESS", 1)
    files = [([f"k{n * n % 4001 + 1500 * day}" for n in range(5000)], f"{day}:") for day in range(3)]
    shared = {**UNIQUE, "range_size": 4000, "output": {"shard_size": 40_000}}
    convert(tmp_path, table(*files[0]), **shared)
    dataset = convert(tmp_path, [table(*file) for file in files[1:]], request={"workers": 2}, **shared)
    assert rows_of(dataset.uri) == first_rows(files)


def test_duplicates_and_refused_files_count_for_no_vocabulary_and_claim_no_key(tmp_path):
    shared = {**UNIQUE, "columns": {"user": {"vocabulary": {"min_count": 2}}}, "derive": {"n": "k::TINYINT"}}
    with pytest.raises(DataError, match="Change derive"):
        convert(tmp_path, ["k,user\n1,z\n2,z\n300,z\n", "k,user\n1,a\n1,a\n2,b\n3,b\n"], **shared)
    assert values_of(tmp_path / "dataset") == ["b"]
    assert values_of(convert(tmp_path, "k,user\n1,a\n4,c\n", **shared).uri) == ["b"]
    assert values_of(convert(tmp_path, "k,user\n5,a\n", **shared).uri) == ["b", "a"]


def test_removing_stops_only_for_a_file_that_lost_rows_to_it(tmp_path):
    files = [upload(tmp_path, table(keys, keys)) for keys in ("pq", "qr", "s")]
    uri = convert(tmp_path, files, **UNIQUE).uri
    files[2].unlink()
    files[1].rename(moved := tmp_path / "moved")
    with pytest.raises(DataError, match=f"gone or have changed: {files[1]}"):
        shardmill.remove(uri, files[0])
    moved.rename(files[1])
    shardmill.remove(uri, files[0])
    assert rows_of(uri) == ["qr0", "qr1", "s0"]
    assert "was removed or rolled back" in command("convert", files[0], "--to", uri)


def test_a_file_is_converted_again_as_it_was_first_read(tmp_path):
    first = upload(tmp_path, table("pq", "a"))
    convert(tmp_path, [first, table("qr", "b")], **UNIQUE)
    later = {**UNIQUE, "csv": {"header": True, "delimiter": ";"}, "allow": {"new_columns": True}}
    uri = convert(tmp_path, "k;row;more\nq;c0;1\ns;c1;2\n", **later).uri
    shardmill.remove(uri, first)
    assert rows_of(uri) == ["b0", "b1", "c1"]


@pytest.mark.parametrize(
    ("change", "upload_c"),
    [
        ({"columns": {"y": {"labels": {"p": 0, "q": 1}}}}, "2,q\n"),
        ({"csv": {"names": ["y", "k"], "header": False}}, "p,4\n"),
        ({"columns": {"y": {"labels": {"p": 0}}, "k": {"missing": ["3"]}}}, "4,p\n"),
    ],
)
def test_a_file_is_not_converted_again_by_a_spec_that_reads_it_differently(tmp_path, change, upload_c):
    spec = {
        "unique": ["k"],
        "csv": {"names": ["k", "y"], "header": False},
        "columns": {"y": {"labels": {"p": 0}}},
        "bad_rows": {"max": 5},
    }
    first, second = upload(tmp_path, "1,p\n"), upload(tmp_path, "1,p\n2,q\n3,p\n")
    convert(tmp_path, [first, second], **spec)
    uri = convert(tmp_path, upload_c, **spec | change).uri
    with pytest.raises(DataError, match=f"dropped from {second} must come back"):
        shardmill.remove(uri, first)
    shardmill.remove(uri, second)
    assert shardmill.remove(uri, first).rows == 1


def test_more_labels_do_not_matter_to_a_file_without_bad_rows(tmp_path):
    first, spec = upload(tmp_path, "k,y\n1,p\n"), {"unique": ["k"], "csv": {"header": True}}
    convert(tmp_path, [first, "k,y\n1,p\n3,p\n"], **spec, columns={"y": {"labels": {"p": 0}}})
    uri = convert(tmp_path, "k,y\n2,q\n", **spec, columns={"y": {"labels": {"p": 0, "q": 1}}}).uri
    assert shardmill.remove(uri, first).rows == 3


def test_a_later_order_of_day_and_month_does_not_matter_to_a_file_that_needed_none(tmp_path):
    first = upload(tmp_path, "k,t\n1,2024-01-02\n")
    convert(tmp_path, [first, "k,t\n1,2024-01-03\n"], unique=["k"])
    assert shardmill.remove(convert(tmp_path, "k,t\n2,25/01/2024\n", unique=["k"]).uri, first).rows == 2


def test_a_winner_is_not_replaced_while_its_losers_successor_is_refused(tmp_path):
    uri = convert(
        tmp_path, [upload(tmp_path, table(k, k), n) for n, k in (("a", "pq"), ("b", "pqr"))], **UNIQUE
    ).uri
    files = [upload(tmp_path, table("p", "new"), "a"), upload(tmp_path, "k,row\nq,1,2\nr,3\ns,4\n", "b")]
    with pytest.raises(DataError, match="too many cells"):
        convert(tmp_path, files, **UNIQUE)
    assert rows_of(uri) == ["pq0", "pq1", "pqr2"]
    upload(tmp_path, table("pq", "mended"), "b")
    assert sorted(convert(tmp_path, files, **UNIQUE).column("row")) == ["mended1", "new0"]


def test_a_file_that_is_converted_again_does_not_become_the_newest(tmp_path):
    first = upload(tmp_path, table("pq", "a"))
    convert(tmp_path, [first, table("qr", "b")], **UNIQUE)
    uri = convert(tmp_path, "row;k\nc0;s\n", **UNIQUE | {"csv": {"header": True, "delimiter": ";"}}).uri
    shardmill.remove(uri, first)
    assert shardmill.load(uri).parse_csv("d0;t\n", header=False)["k"].tolist() == [b"t"]


def test_in_replace_mode_a_deleted_file_gives_its_keys_back(tmp_path):
    first, _ = upload(tmp_path, table("pq", "a")), upload(tmp_path, table("qr", "b"))
    shardmill.convert(first.parent, tmp_path / "dataset", {**UNIQUE, "mode": "replace"})
    first.unlink()
    assert rows_of(shardmill.convert(first.parent, tmp_path / "dataset").uri) == ["b0", "b1"]


def test_a_gate_warns_or_blocks_and_drops_nothing(tmp_path):
    blocking = {"csv": {"header": True}, "gates": [{"unique": "k"}]}
    uri = convert(tmp_path, table("pq--", "a"), **blocking).uri
    with pytest.raises(GateError, match=r'repeat the "k" of an earlier one: 2\. One is in .*, at offset 11'):
        convert(tmp_path, table("rpr", "b"), **blocking)
    assert shardmill.approve(uri).rows == 7
    dataset = convert(tmp_path, table("q", "c"), **blocking | {"gates": [{"unique": "k", "action": "warn"}]})
    assert (dataset.manifest.rows, [gate.passed for gate in dataset.manifest.gates]) == (8, [False])


def test_approving_an_overtaken_build_finds_its_duplicates_again(tmp_path):
    gated = {**UNIQUE, "gates": [{"column": "k", "max_missing": 0}]}
    uri = convert(tmp_path, table("p", "a"), **gated).uri
    with pytest.raises(GateError):
        convert(tmp_path, table("qr-", "b"), **gated)
    convert(tmp_path, table("q", "c"), **gated)
    shardmill.approve(uri)
    assert rows_of(uri) == ["a0", "b1", "b2", "c0"]


def test_a_duplicate_that_is_not_dropped_fails_the_proof(tmp_path, monkeypatch):
    monkeypatch.setattr(UnitKeys, "are_duplicates", lambda self, offsets: offsets < 0)
    with pytest.raises(ProofError, match="1 duplicates, but 0 were dropped"):
        convert(tmp_path, table("pp", "a"), **UNIQUE)


def test_a_crash_at_every_fifth_moment_of_replacing_a_file(tmp_path):
    for moment in count(step=5):
        root = tmp_path / str(moment)
        uri = convert(
            root, [upload(root, table("pq", "a"), "a.csv"), upload(root, table("qr", "b"), "b.csv")], **UNIQUE
        ).uri
        new = upload(root, table("rsq", "c"), "a.csv")
        with crashing(uri, moment) as crashed:
            convert(root, new, **UNIQUE)
        assert rows_of(uri) in (["a0", "a1", "b1"], ["b0", "b1", "c1"])
        assert rows_of(convert(root, new, **UNIQUE).uri) == ["b0", "b1", "c1"]
        if not crashed:
            break
    assert moment > 60


def test_gc_at_any_write_of_a_build_harms_no_key(tmp_path):
    uri = convert(tmp_path, table("pq", "a"), **UNIQUE).uri
    with intercepted(uri, lambda target: "/leases/" in target or shardmill.gc(uri, keep=1, grace=0)):
        convert(tmp_path, table("qr", "b"), **UNIQUE)
    convert(tmp_path, table("rps", "c"), **UNIQUE)
    shardmill.gc(uri, keep=1, grace=0)
    assert rows_of(uri) == ["a0", "a1", "b1", "c2"]
    assert sorted(Path(path).suffix for path in Folder(uri).list("keys/")) == [".json"] * 3 + [".keys"] * 3
    assert not Folder(uri).list("builds/")


@pytest.mark.parametrize("lost", ["shards/*", "keys/*.keys", "keys/*.json"])
def test_repair_gives_the_same_rows_and_keys(tmp_path, lost):
    settings = {**UNIQUE, "columns": {"k": {"vocabulary": {}}}}
    convert(tmp_path, upload(tmp_path, table("pq", "a"), "z.csv"), **settings)
    uri = convert(tmp_path, [table("qr", "b"), table("rs", "c").replace(",", ";")], **settings).uri
    shardmill.gc(uri, keep=1, grace=0)
    for path in Path(uri).glob(lost):
        path.write_bytes(bytes(path.stat().st_size))
    if lost.startswith("keys"):
        with pytest.raises(FormatError, match=r"shardmill\.repair"):
            convert(tmp_path, table("pt", "x"), **settings)
    command("repair", uri)
    shardmill.verify(uri, deep=True)
    assert rows_of(convert(tmp_path, table("pqrst", "d"), **settings).uri) == ["a0", "a1", "b1", "c1", "d4"]

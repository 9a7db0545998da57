"""Every bucket of every round is done exactly once, whichever driver takes the build on."""

from dataclasses import replace

import pytest

import shardmill
from shardmill.build import driver
from shardmill.build.publish import publish
from shardmill.build.workers.worker import work
from shardmill.errors import FormatError, ProofError
from shardmill.transforms.dedup.first_rows import FirstRows
from shardmill.transforms.dedup.key_files import read_keys
from tests.support.builds import planned
from tests.support.commands import command
from tests.support.datasets import Converted, convert, upload
from tests.support.faults import Crash, intercepted

SETTINGS = {
    "unique": ["k"],
    "columns": {"a": {"vocabulary": {}}, "b": {"vocabulary": {}}},
    "range_size": 500,
    "output": {"shard_size": 8000},
}
CLUSTER = {"kind": "kubernetes", "image": "worker", "workers": 2}
TEXT = "k,a,b\n" + "".join(f"{n % 200},a{n % 200},b{n % 40}\n" for n in range(300))


@pytest.fixture(autouse=True)
def _many_buckets(monkeypatch):
    monkeypatch.setattr("shardmill.transforms.dedup.stages._BYTES_PER_BUCKET", 2**11)
    monkeypatch.setattr("shardmill.transforms.vocabulary.stages._BYTES_PER_BUCKET", 2**11)
    monkeypatch.setattr("shardmill.rounds.parts._WORTH_A_PROCESS", 1)


def in_turn(build, name):
    for index in range(round_.workers if (round_ := build.round(name)) else 0):
        work(build.round_uri(name), index)


def assert_right(build):
    driver.prove(build, in_turn)
    publish(build)
    data, rows = shardmill.load(build.folder.uri), Converted.at(build.folder.uri).rows()
    a, b = data.vocabulary("a"), data.vocabulary("b")
    found = sorted((row["k"], a[row["a"]], b[row["b"]]) for row in rows)
    assert found == [(n, f"a{n}", f"b{n % 40}") for n in range(200)]
    shardmill.verify(build.folder.uri, deep=True)


@pytest.mark.parametrize("name", ["deduplicate", "fit", "assign_ids"])
@pytest.mark.parametrize("first_is_local", [True, False])
def test_a_crash_before_a_round_is_stored_is_retried_by_the_other_driver(tmp_path, name, first_is_local):
    build = planned(upload(tmp_path, TEXT), tmp_path / "dataset", **SETTINGS, runner=CLUSTER)

    def die(target):
        if target == build.round_uri(name):
            raise Crash

    with intercepted(build.folder.uri, die), pytest.raises(Crash):
        driver.prove(replace(build, in_one_process=first_is_local), in_turn)
    assert_right(replace(build, in_one_process=not first_is_local))


@pytest.mark.parametrize("name", ["deduplicate", "fit", "assign_ids"])
@pytest.mark.parametrize("fault", ["skipped", "twice"])
def test_a_bucket_that_is_not_done_once_fails_the_proof_and_the_next_run_mends_it(tmp_path, name, fault):
    build = planned(upload(tmp_path, TEXT), tmp_path / "dataset", {"workers": 2}, **SETTINGS)

    def spoiled(build, round_name):
        if round_name == name:
            assert build.round(name).workers == 2
            first, second = (build.folder / build.worker_path(name, "parts", index) for index in (0, 1))
            if fault == "twice":
                build.folder.store.put(second, build.folder.store.read(first))
            else:
                build.folder.put(build.path(f"{name}.json"), build.round(name).but(workers=1))
        in_turn(build, round_name)

    with pytest.raises(ProofError, match=f"{name} did not do all its work"):
        driver.prove(build, spoiled)
    assert_right(build)


def test_a_key_that_no_bucket_holds_fails_the_proof(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.transforms.dedup.reducer.read_keys", lambda *where: read_keys(*where)[1:])
    with pytest.raises(ProofError, match="deduplicate did not do all its work"):
        convert(tmp_path, TEXT, request={"workers": 1}, **SETTINGS)


def test_a_deep_check_finds_duplicates_that_were_published(tmp_path, monkeypatch):
    uri = convert(tmp_path, "k\n1\n2\n", unique=["k"]).uri
    with monkeypatch.context() as patch:
        patch.setattr(FirstRows, "duplicates", lambda self, keys, rank: (keys[:0, 0], keys[:0, 0]))
        convert(tmp_path, "k\n2\n3\n3\n", unique=["k"])
    with pytest.raises(
        FormatError, match=r"0001\.csv has 2 duplicates, but unique dropped 0.\n.*[Rr]ebuild the dataset"
    ) as raised:
        shardmill.verify(uri, deep=True)
    assert "--rebuild" in raised.value.worded("cli")
    assert "--rebuild" in command("repair", uri, "--deep", status=65)
    shardmill.convert(to=uri, rebuild=True, workers=1)
    assert shardmill.verify(uri, deep=True).rows == 3

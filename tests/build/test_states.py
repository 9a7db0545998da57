"""An approval publishes what its owner was shown, and a state such as blocked ends with its cause."""

import re
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from shardmill.build.publish import publish
from shardmill.catalog.approvals import blocked_build
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, GateError, UsageError
from shardmill.web.status import status
from tests.support.builds import numbers, proven
from tests.support.commands import command
from tests.support.datasets import Converted, convert, upload
from tests.support.machine import program, wait_for

GATES = [{"column": "n", "max": 100}]


@pytest.fixture
def uri(tmp_path):
    return convert(tmp_path, numbers(0, 3), gates=GATES).uri


def block(tmp_path, uri, *names):
    """Have a gate block these uploads together, and give the id that the message names."""
    paths = [tmp_path / "uploads" / name for name in names]
    for path in paths:
        if not path.exists():
            upload(tmp_path, numbers(100 + ord(path.name[0]), 101 + ord(path.name[0])), path.name)
    return re.search(r"--build (\w+)", command("convert", *paths, "--to", uri, status=65))[1]


def published(uri):
    return sorted(Path(source.uri).name for source in Converted.at(uri).manifest.sources[1:])


def test_an_approval_stops_if_a_later_run_has_blocked_its_file_anew(tmp_path, uri):
    block(tmp_path, uri, "a.csv")
    asked_at = time.time()
    upload(tmp_path, numbers(300, 301), "a.csv")
    later = block(tmp_path, uri, "a.csv")
    with pytest.raises(DataError, match=rf"(?s)superseded.*is 300.*approve.*{later}"):
        blocked_build(Folder(uri), asked_at=asked_at)


def test_being_blocked_again_does_not_supersede_a_build_and_an_unrelated_block_is_not_approved(tmp_path, uri):
    first = block(tmp_path, uri, "a.csv")
    asked_at = time.time()
    assert block(tmp_path, uri, "a.csv") == first
    block(tmp_path, uri, "b.csv")
    publish(blocked_build(Folder(uri), asked_at=asked_at), approve=True)
    assert published(uri) == ["a.csv"]
    with pytest.raises(UsageError, match="nothing to approve"):  # as when that run is cleared
        blocked_build(Folder(uri), asked_at=asked_at)


def test_an_approval_never_passes_to_an_earlier_block(tmp_path, uri):
    first = block(tmp_path, uri, "a.csv")
    block(tmp_path, uri, "b.csv")
    command("approve", uri)
    assert f"--build {first}" in command("approve", uri, status=2)
    assert published(uri) == ["b.csv"]


def test_a_block_names_the_file_that_it_would_drop_and_ends_when_that_is_back(tmp_path):
    settings = {"mode": "replace", "gates": [{"min_rows": 5}]}
    moved = upload(tmp_path, numbers(0, 3), "a.csv")
    upload(tmp_path, numbers(3, 6), "b.csv")
    uri = convert(tmp_path, tmp_path / "uploads", **settings).uri
    away = moved.rename(tmp_path / "away.csv")
    with pytest.raises(GateError, match=r"drop the rows of .*a\.csv"):
        convert(tmp_path, tmp_path / "uploads", **settings)
    assert "Blocked" in command("show", uri)
    away.rename(moved)
    assert "Blocked" not in command("show", uri)
    assert "is there again" in command("approve", uri, status=65)
    assert Converted.at(uri).manifest.rows == 6


def test_a_blocked_rebuild_ends_when_another_upload_is_published(tmp_path, uri):
    with pytest.raises(GateError):
        convert(tmp_path, numbers(6, 7), request={"rebuild": True}, gates=[{"column": "n", "min": 1}])
    convert(tmp_path, numbers(3, 6), gates=GATES)
    assert "Blocked" not in command("show", uri)
    assert "Convert again" in command("approve", uri, status=65)


def test_an_id_approves_that_build_alone(tmp_path, uri):
    first = block(tmp_path, uri, "a.csv")
    block(tmp_path, uri, "a.csv", "b.csv")
    command("approve", uri, "--build", first)
    assert published(uri) == ["a.csv"]
    assert "nothing to approve" in command("approve", uri, "--build", first, status=2)
    assert "no blocked build" in command("approve", uri, "--build", "0" * 24, status=2)


def test_an_approval_does_not_cover_a_gate_that_only_fails_by_then(tmp_path):
    gates = [*GATES, {"column": "n", "max_drift": 0.5}]
    uri = str(tmp_path / "dataset")
    with pytest.raises(GateError):
        convert(tmp_path, upload(tmp_path, numbers(500, 600), "a.csv"), gates=gates)
    convert(tmp_path, numbers(0, 100), gates=gates)
    assert "max_drift" in command("approve", uri, status=65)
    assert Converted.at(uri).manifest.version == 1
    assert "max_drift" in command("approve", uri)


def test_a_shard_that_was_damaged_while_it_waited_is_not_approved(tmp_path, uri):
    before = set(Path(uri, "shards").iterdir())
    block(tmp_path, uri, "a.csv")
    (shard,) = set(Path(uri, "shards").iterdir()) - before
    shard.write_bytes(shard.read_bytes()[::-1])
    assert shard.name in command("approve", uri, status=1)
    command("approve", uri, "--build", block(tmp_path, uri, "a.csv"))
    command("verify", uri, "--deep")


@pytest.mark.parametrize("end", ["deleted", "mended", "gate removed"])
def test_a_block_ends_with_its_cause(tmp_path, uri, end):
    block(tmp_path, uri, "a.csv")
    assert status(Folder(uri)).builds[0].state == "blocked"
    assert "Blocked" in command("show", uri)
    if end == "gate removed":
        convert(tmp_path, tmp_path / "uploads/a.csv")
    else:
        upload(tmp_path, numbers(5, 9), "a.csv").unlink() if end == "deleted" else upload(
            tmp_path, "n,v\n", "a.csv"
        )
    assert status(Folder(uri)).builds == []
    assert "Blocked" not in command("show", uri)
    command("gc", uri, "--keep", 1, "--grace", 0)
    assert set(Folder(uri).list("shards/")) == {shard.path for shard in Converted.at(uri).manifest.shards}


@pytest.mark.parametrize("rows", [1, 300_000], ids=["in a sample", "in a worker"])
def test_a_refusal_ends_with_its_file_and_gc_leaves_none_of_its_cells(tmp_path, uri, rows):
    filler = "1,value\n" * rows
    bad = upload(tmp_path, f"n,v\n{filler}SECRET,x\n{filler}")
    assert "SECRET" in command("convert", bad, "--to", uri, status=65)
    assert status(Folder(uri)).refused == 1
    bad.unlink()
    assert (status(Folder(uri)).refused, status(Folder(uri)).builds) == (0, [])
    assert "SECRET" not in command("show", uri)
    command("gc", uri, "--keep", 1, "--grace", 0)
    assert [path for path in Path(uri).rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []


def test_a_refusal_ends_when_the_spec_takes_the_file_even_if_a_gate_then_blocks_it(tmp_path, uri):
    bad = upload(tmp_path, numbers(500, 503) + "short\n")
    command("convert", bad, "--to", uri, status=65)
    with pytest.raises(GateError):
        convert(tmp_path, bad, gates=GATES, bad_rows={"max": 1})
    assert status(Folder(uri)).refused == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_stopped_build_does_not_show_as_running_and_repair_abandons_it(tmp_path, number):
    dataset = convert(tmp_path, numbers(0, 3), output={"shard_size": 2000})
    folder, source = dataset.folder, upload(tmp_path, numbers(3, 200_000))
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    arguments = [program("shardmill"), "convert", source, "--to", dataset.uri]
    with subprocess.Popen(arguments, preexec_fn=heed_ctrl_c) as process:
        wait_for(lambda: len(folder.list("receipts/")) > 3, "receipts", every=0.01)
        assert "nothing to repair" in command("repair", dataset.uri)
        process.send_signal(number)
    assert status(folder).builds[0].state == "stopped"
    assert "was stopped" in command("repair", dataset.uri)
    assert list(folder.list("shards/")) == [dataset.manifest.shards[0].path]
    assert status(folder).builds == []


def test_a_finished_build_never_commits_again_even_after_its_version_has_expired(tmp_path, uri):
    build = proven(source := upload(tmp_path, numbers(3, 5)), uri, gates=GATES)
    publish(build)
    papers = {path: build.folder.store.read(build.folder / path) for path in build.folder.list("")}
    source.unlink()
    command("convert", "--to", uri, "--rebuild", "--drop-missing")
    command("gc", uri, "--keep", 1, "--grace", 0)
    for path, data in papers.items():  # as a longer grace would have left them
        if path.startswith((build.path(""), build.lease_path)):
            build.folder.store.put(build.folder / path, data)
    assert publish(build).manifest is None
    assert sorted(Converted.at(uri).column("n")) == [0, 1, 2]

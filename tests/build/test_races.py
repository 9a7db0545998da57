"""Several writers at once."""

import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count, takewhile

import pytest

from shardmill.build.publish import publish
from shardmill.build.workers.worker import work
from shardmill.catalog import history, versions
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.catalog.tags import tags
from shardmill.errors import ConflictError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.maintenance.gc import collect
from shardmill.maintenance.remove import remove
from shardmill.maintenance.verify import verify
from tests.support.builds import assert_whole, numbers, proven
from tests.support.datasets import Converted, convert, upload
from tests.support.faults import intercepted
from tests.support.machine import ROOT
from tests.support.s3 import on_s3_too


def race(sources, place):
    subprocess.run([sys.executable, "-m", "tests.support.racers", place, *sources], cwd=ROOT, check=True)


@on_s3_too
def test_eight_processes_with_different_files_lose_none(tmp_path, place):
    race([upload(tmp_path, numbers(n, n + 10)) for n in range(0, 80, 10)], place)
    dataset = Converted.at(place)
    assert (dataset.manifest.version, sorted(dataset.column("n"))) == (8, list(range(80)))
    assert dataset.folder.get("latest.json", Manifest) == dataset.manifest


@on_s3_too
def test_eight_processes_with_the_same_file_add_it_once(tmp_path, place):
    race([upload(tmp_path, numbers(0, 10))] * 8, place)
    dataset = Converted.at(place)
    assert (dataset.manifest.version, sorted(dataset.column("n"))) == (1, list(range(10)))
    verify(dataset.folder, deep=True)


@on_s3_too
def test_a_worker_that_wakes_after_publication_changes_nothing(tmp_path, place):
    build = proven(upload(tmp_path, numbers(0, 10)), place)
    manifest, folder = publish(build).manifest, build.folder
    before = {**folder.list("shards/"), **folder.list("versions/")}
    for path in (*folder.list("receipts/"), *folder.list(build.path("reports/"))):
        folder.delete(path)  # so that it does all its work, as one that was frozen midway would
    work(build.round_uri("convert"), 0)
    assert before.items() < {**folder.list("shards/"), **folder.list("versions/")}.items()
    assert publish(build).manifest == manifest == verify(folder, deep=True)


def overwrite(tmp_path, place):
    convert(tmp_path, upload(tmp_path, numbers(50, 52), "b.csv"), destination=place)


def take_and_remove(tmp_path, place):
    convert(tmp_path, tmp_path / "uploads/b.csv", destination=place)
    remove(Folder(place), [str(tmp_path / "uploads/b.csv")])


def change_types(tmp_path, place):
    convert(tmp_path, "n,v\n0.5,x\n", destination=place, request={"rebuild": True})


@pytest.mark.parametrize("winner", [overwrite, take_and_remove, change_types])
def test_a_build_is_not_rebased_on_a_winner_that_it_conflicts_with(tmp_path, winner):
    place = convert(tmp_path, numbers(0, 2)).uri
    build = proven(upload(tmp_path, numbers(2, 5), "b.csv"), place, {"range_size": 9})
    winner(tmp_path, place)
    newest = versions.resolve(build.folder)
    with pytest.raises(ConflictError, match="Run again"):
        publish(build)
    assert versions.resolve(build.folder) == newest


def test_latest_json_never_moves_back(tmp_path, place):
    first = convert(tmp_path, numbers(0, 2), destination=place)
    convert(tmp_path, numbers(2, 4), destination=place)
    versions.mend_latest(first.folder, first.manifest)
    assert first.folder.get("latest.json", Manifest).version == 2


def gc(folder):
    collect(folder, keep=1, grace=0)


def retake(folder, source):
    """A build that finds old receipts, and through them shards that only expired versions list."""
    convert("", source, destination=folder.uri, request={"retake": True})
    return [0, 1, 2, 3]


def roll_back(folder, _source):
    with suppress(UsageError):
        history.rollback(folder, 1)
        return [0, 1, 2, 3]
    return [0, 1]


def tag(folder, _source):
    with suppress(UsageError):
        history.tag(folder, "kept", 1)
    return [0, 1]


@pytest.mark.parametrize("outer", ["gc", "rival"])
@pytest.mark.parametrize("rival", [retake, roll_back, tag])
def test_gc_racing_another_writer_breaks_no_kept_version(tmp_path, place, rival, outer):
    """One of the two runs from start to end, in turn before each write of the other."""
    sources = [upload(tmp_path, numbers(0, 2)), upload(tmp_path, numbers(2, 4))]
    template = convert(tmp_path, sources, destination=str(tmp_path / "template"), statistics=False).folder
    remove(template, [str(sources[1])])
    files = {path: template.store.read(template / path) for path in template.list("")}

    def interleave(moment):
        folder, calls, expected = Folder(f"{place}{moment}"), count(), []
        for path, data in files.items():
            folder.store.put(folder / path, data)
        acts = {"gc": lambda: gc(folder), "rival": lambda: expected.append(rival(folder, sources[1]))}
        first, inner = acts.pop(outer), acts.popitem()[1]
        with intercepted(folder.uri, lambda _: next(calls) == 2 * moment and inner()):
            first()
        for version in (*(one.version for one in history.history(folder)), *tags(folder)):
            verify(folder, version=version)
        for rows in expected:
            assert sorted(Converted.at(folder.uri).column("n")) == rows
        return next(calls) > 2 * moment

    assert list(takewhile(interleave, count()))


@pytest.mark.usefixtures("tiny_pages")
@pytest.mark.parametrize("rival", ["gc", "remove", "upload"])
def test_a_commit_that_writes_side_files_outlasts_a_rival_at_any_write(tmp_path, rival):
    sources = [upload(tmp_path, numbers(n, n + 1)) for n in range(6)]
    for some in (sources[:3], sources[3:4]):
        template = convert(tmp_path, some, fold_history=True).uri
    ours, theirs = (proven(source, template, fold_history=True).id for source in sources[4:])
    rivals = {
        "gc": (gc, [0, 1, 2, 3, 4]),
        "remove": (lambda folder: remove(folder, [str(sources[0])]), [1, 2, 3, 4]),
        "upload": (lambda folder: publish(Build(folder, theirs)), [0, 1, 2, 3, 4, 5]),
    }
    act, expected = rivals[rival]

    def interleave(moment):
        uri, calls = str(shutil.copytree(template, tmp_path / f"dataset{moment}")), count()
        # A rival cannot run inside an update, which holds the folder's lock, so it comes before each write.
        with intercepted(uri, lambda _: next(calls) == 2 * moment and act(Folder(uri))):
            publish(Build(Folder(uri), ours))
        if reached := next(calls) > 2 * moment:
            assert_whole(uri, expected)
            assert len(Converted.at(uri).manifest.read_sources()) == len(expected)
        return reached

    assert len(list(takewhile(interleave, count()))) > 8

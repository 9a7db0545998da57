"""With `fold_history`, older sources are in side files, and all else is as without it."""

import contextlib
import gzip
import json
import pickle
import shutil
from pathlib import Path

import pytest

import shardmill
from shardmill.build import driver
from shardmill.build.sense import Request, sense
from shardmill.catalog.folder import Folder
from shardmill.errors import FormatError
from shardmill.maintenance.problems import problems
from shardmill.schema.specs import parse_spec
from shardmill.web.render import render_report
from tests.support.builds import assert_whole, numbers
from tests.support.commands import command
from tests.support.datasets import Converted, convert, upload
from tests.support.formats import json_lines


def stored(uri):
    return json.loads(Path(uri, "latest.json").read_text())


def records_in(uri):
    """Read the sources as docs/internals/format.md says, without shardmill."""
    folded = stored(uri)["folded_sources"]
    pages = (json.loads(gzip.decompress(Path(uri, page["path"]).read_bytes())) for page in folded["pages"])
    return [*(source for page in pages for source in page["sources"]), *folded["recent"]]


def test_it_folds_past_100_sources_and_a_note_advises_that(tmp_path):
    files = [upload(tmp_path, numbers(n, n + 1), f"{n:03d}.csv") for n in range(102)]
    uri = convert(tmp_path, files[:100], statistics=False).uri
    assert stored(uri)["notes"] == []
    assert (
        "Set fold_history: true" in convert(tmp_path, files[100], statistics=False, fold_history=False).notes
    )
    assert len(stored(uri)["sources"]) == 101

    assert convert(tmp_path, files[101], statistics=False, fold_history=True).notes == ""
    assert ("sources" in stored(uri), stored(uri)["rows"]) == (False, 102)
    uris = list(map(str, files))
    assert [source["uri"] for source in records_in(uri)] == uris
    assert [source["uri"] for source in json.loads(command("show", uri, "--json"))["sources"]] == uris
    assert [one["uri"] for one in json.loads(shardmill.load(uri).manifest.dump())["sources"]] == uris
    assert "82 older sources" in command("show", uri)

    shardmill.remove(uri, files[:2])
    assert [source["uri"] for source in stored(uri)["sources"]] == uris[2:]


@pytest.mark.usefixtures("tiny_pages")
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_whole_life_gives_what_it_gives_unfolded(tmp_path, shuffle):
    places = {folded: str(tmp_path / f"dataset-{folded}") for folded in (False, True)}
    settings = {"output": {"shuffle": shuffle}, "bad_rows": {"max": 1}}

    def take(*files, **request):
        return lambda uri: convert(
            tmp_path, files, destination=uri, request=request, fold_history=uri == places[True], **settings
        )

    def write(n, rows=2):
        return upload(tmp_path, numbers(10 * n, 10 * n + rows) + "bad\n" * (n % 3 == 0), f"{n}.csv")

    def seen(uri):
        data = shardmill.load(uri)
        sources = [source.model_dump(exclude={"rejects", "statistics"}) for source in data.manifest.sources]
        last = Path(sources[-1]["uri"]).name
        orders = [[n for batch in data.batches(sources=some) for n in batch["n"]] for some in (None, last)]
        shown = [command(name, uri) for name in ("cat", "rejects", "stats")]
        shown += [
            command("show", uri).partition("source ")[2],
            command("diff", uri, max(data.version - 1, 1)),
        ]
        figures = [(shard.rows, dict(shard.sources)) for shard in data.manifest.shards]
        return sources, orders, [text.replace(uri, "") for text in shown], figures, data.manifest.notes

    def events():
        yield take(*(write(n) for n in range(4)))
        yield from (take(write(n)) for n in range(4, 7))
        yield take(write(1, rows=3))
        yield shardmill.compact
        yield take(upload(tmp_path, numbers(90, 92), "between.csv"))
        yield take(write(2, rows=1))
        yield lambda uri: shardmill.remove(uri, tmp_path / "uploads/0.csv")
        yield take(write(7))
        yield lambda uri: shardmill.rollback(uri, 8)
        yield lambda uri: shardmill.gc(uri, keep=2, grace=0)
        yield take(*(tmp_path / "uploads").iterdir())
        yield take(rebuild=True)

    for event in events():
        for uri in places.values():
            event(uri)
            shardmill.verify(uri, deep=True)
        assert "sources" not in stored(places[True])
        assert seen(places[True]) == seen(places[False])
    assert len(records_in(places[True])) == 8

    shardmill.gc(places[True], keep=1, grace=0)
    kept = set(Folder(places[True]).list("sources/"))
    manifest = Converted.at(places[True]).manifest
    assert kept == {copy.path for file in manifest.side_files() for copy in file.copies()}


@pytest.fixture
def folded(tmp_path, place, tiny_pages):
    """Eight sources, of which seven are in four pages, and one shard."""
    files = [upload(tmp_path, numbers(n, n + 1)) for n in range(8)]
    for some in (files[:7], files[7:]):
        convert(tmp_path, some, destination=place, fold_history=True)
    shardmill.compact(place)
    return place


@pytest.mark.parametrize("place", ["bucket"], indirect=True)
def test_usual_work_reads_no_page_and_lists_no_history(tmp_path, folded, bucket, monkeypatch):
    monkeypatch.setattr("shardmill.catalog.folding.MOST_UNFOLDED", 7)
    bucket.forget_requests()
    data = pickle.loads(pickle.dumps(shardmill.load(folded)))
    assert sorted(next(iter(data.batches()))["n"]) == list(range(8))
    assert bucket.requests("read", "/sources/") == []
    index = Converted.at(folded).manifest.folded_sources.index.path
    command("convert", upload(tmp_path, numbers(8, 9)), "--to", folded)
    assert {request.uri for request in bucket.requests(pattern="/sources/")} == {f"{folded}/{index}"}
    assert bucket.requests("list", "/versions/") == []
    bucket.forget_requests()
    command("show", folded)
    assert bucket.requests("read", "/leases/") == []
    assert len(pickle.loads(pickle.dumps(data)).manifest.sources) == 8


@pytest.mark.usefixtures("tiny_pages")
def test_an_upload_in_another_format_reads_no_page_either(tmp_path, monkeypatch):
    files = [upload(tmp_path, json_lines([{"n": n}]), f"{n}.jsonl") for n in range(5)]
    convert(tmp_path, files[:4], fold_history=True)
    monkeypatch.delattr("shardmill.catalog.folder.SideFiles.sources")
    assert convert(tmp_path, files[4], fold_history=True).manifest.rows == 5


def test_the_page_shows_the_totals_of_all_sources(folded):
    page = render_report(Folder(folded), None)
    assert all(
        text in page for text in ("All 8 files", "8 records = 8 rows", "Every record is accounted for")
    )


@pytest.mark.parametrize("place", ["folder"], indirect=True)
def test_each_side_file_is_checked_and_restored_from_its_copy(folded):
    for file in Converted.at(folded).manifest.side_files():
        for copy in file.copies():
            Path(folded, copy.path).unlink()
            if copy is file:
                Path(folded, copy.path).write_bytes(b"?" * file.bytes)
            assert len(shardmill.load(folded).manifest.sources) == 8
            with pytest.raises(FormatError, match=copy.path):
                shardmill.verify(folded)
            assert len(shardmill.repair(folded, dry_run=True)) == len(shardmill.repair(folded)) == 1
    assert_whole(folded, list(range(8)))


@pytest.mark.parametrize("place", ["folder"], indirect=True)
def test_without_its_side_files_nothing_is_taken_twice_or_deleted(tmp_path, folded):
    shardmill.gc(folded, keep=1, grace=0)
    shutil.rmtree(Path(folded, "sources"))
    files = set(Folder(folded).list("shards/"))
    assert "both lost" in command("convert", tmp_path / "uploads", "--to", folded, status=65)
    assert "Beyond repair" in command("repair", folded, status=65)
    assert shardmill.gc(folded, keep=1, grace=0).warning
    assert set(Folder(folded).list("shards/")) == files
    assert sorted(next(iter(shardmill.load(folded).batches()))["n"]) == list(range(8))


@pytest.mark.parametrize("place", ["folder"], indirect=True)
def test_without_its_index_nothing_is_taken_twice_and_a_rollback_still_works(tmp_path, folded):
    shardmill.remove(folded, tmp_path / "uploads/0000.csv")
    for copy in Converted.at(folded).manifest.folded_sources.index.copies():
        Path(folded, copy.path).unlink()
    command("convert", tmp_path / "uploads", "--to", folded)
    assert Converted.at(folded).manifest.version == 4
    assert "roll back" in command("repair", folded, status=65)
    shardmill.rollback(folded, 3)
    assert_whole(folded, list(range(8)))


@pytest.mark.parametrize("place", ["folder"], indirect=True)
def test_repair_names_the_tag_whose_lost_page_holds_up_gc(tmp_path, folded):
    page = Converted.at(folded).manifest.folded_sources.pages[0]
    shardmill.tag(folded, "old")
    shardmill.remove(folded, tmp_path / "uploads/0000.csv")
    for copy in page.copies():
        Path(folded, copy.path).unlink()
    assert "Repair" in shardmill.gc(folded, keep=1, grace=0).warning
    assert "The tag old needs it" in command("repair", folded, status=65)
    shardmill.untag(folded, "old")
    assert not shardmill.gc(folded, keep=1, grace=0).warning


def test_it_stays_folded_until_the_spec_says_otherwise(tmp_path, folded):
    assert convert(tmp_path, numbers(8, 9), destination=folded).manifest.folded_sources
    assert not convert(
        tmp_path, numbers(9, 10), destination=folded, fold_history=False
    ).manifest.folded_sources


class TestAnIdlePoll:
    @pytest.fixture
    def spec(self, bucket):
        for n in range(3):
            bucket.put(f"gs://uploads/{n}.csv", numbers(n, n + 1).encode())
        bucket.put("gs://uploads/other/data.csv", b"x")
        spec = parse_spec({"source": "gs://uploads/*.csv", "destination": "gs://datasets/d"})
        driver.run(spec, Request())
        return spec

    @staticmethod
    def is_cheap(bucket, spec):
        bucket.forget_requests()
        assert not sense(spec)
        problems(spec, ["overdue"])
        costly = bucket.requests("read", r"/(latest.json|versions/)") + bucket.requests("list", "/versions/")
        return not costly and not bucket.requests("write")

    def test_downloads_no_manifest_and_lists_only_the_globs_own_folder(self, bucket, spec):
        assert self.is_cheap(bucket, spec)
        assert bucket.requests("list", "^gs://uploads/$")[0].query["delimiter"] == "/"
        shardmill.remove(spec.destination, "gs://uploads/0.csv")
        assert self.is_cheap(bucket, spec)
        assert sense(spec).held_back == ("gs://uploads/0.csv",)

    def test_is_cheap_again_after_an_upload_is_deleted_or_refused(self, bucket, spec):
        bucket.delete("gs://uploads/0.csv")
        assert [self.is_cheap(bucket, spec) for _ in range(2)] == [False, True]
        assert sense(spec.but(mode="replace")).deleting == ("gs://uploads/0.csv",)
        bucket.put("gs://uploads/bad.csv", b"other\n1\n")
        with pytest.raises(shardmill.errors.DataError):
            driver.run(spec, Request())
        assert [self.is_cheap(bucket, spec) for _ in range(2)] == [False, True]
        assert sense(spec.but(statistics=False)).new

    def test_is_cheap_when_uploads_are_expected(self, bucket, spec):
        spec = spec.but(sense=spec.sense.but(expect_every=3600))
        assert [self.is_cheap(bucket, spec) for _ in range(2)] == [False, True]
        bucket.put("gs://uploads/3.csv", numbers(3, 4).encode())
        driver.run(spec, Request())
        assert self.is_cheap(bucket, spec)
        shardmill.compact(spec.destination)
        assert self.is_cheap(bucket, spec)
        assert problems(spec) == []

    def test_sees_an_export_become_complete(self, bucket, spec):
        spec = spec.but(sense=spec.sense.but(marker="_SUCCESS"))
        bucket.put("gs://uploads/3.csv", numbers(3, 4).encode())
        assert [self.is_cheap(bucket, spec) for _ in range(2)] == [False, True]
        bucket.put("gs://uploads/_SUCCESS", b"")
        assert [file.uri for file in sense(spec).new] == ["gs://uploads/3.csv"]

    @pytest.mark.parametrize("left_behind", ["idle.json", "latest.json"])
    def test_is_not_misled_by_a_commit_that_crashed(self, bucket, spec, left_behind):
        bucket.put("gs://uploads/0.csv", numbers(7, 8).encode())
        driver.run(spec, Request())
        bucket.fail(403, "write", left_behind, times=None)
        with contextlib.suppress(shardmill.errors.StorageError):
            shardmill.rollback(spec.destination, 1)
        bucket.heal()
        assert sense(spec).held_back == ("gs://uploads/0.csv",)

"""verify, compact and gc."""

from pathlib import Path

import google_crc32c
import pytest

from shardmill.build.publish import publish
from shardmill.catalog import history, versions
from shardmill.errors import ConflictError, FormatError, UsageError
from shardmill.maintenance import compact as compaction
from shardmill.maintenance.compact import compact
from shardmill.maintenance.gc import collect
from shardmill.maintenance.remove import remove
from shardmill.maintenance.verify import verify
from tests.support.builds import numbers, proven
from tests.support.datasets import Converted, convert, in_order, upload


def flip(data):
    return data[:20] + bytes([data[20] ^ 1]) + data[21:]


@pytest.mark.parametrize("damage", [flip, lambda data: data[:-1], None])
def test_verify_names_the_damaged_file(tmp_path, place, damage):
    dataset = convert(
        tmp_path, [numbers(0, 9), numbers(9, 20) + "bad\n"], destination=place, bad_rows={"max": 1}
    )
    folder = dataset.folder
    verify(folder, deep=True)
    victims = [
        dataset.manifest.shards[1].path,
        next(path for path in folder.list("rejects/") if path.endswith("l")),
    ]
    for path in victims:
        folder.store.put(
            folder / path, damage(folder.store.read(folder / path))
        ) if damage else folder.delete(path)
    with pytest.raises(FormatError) as raised:
        verify(folder)
    assert all(path in str(raised.value) for path in victims)
    assert dataset.manifest.shards[0].path not in str(raised.value)


def test_deep_verify_reads_every_record(tmp_path):
    dataset = convert(tmp_path, numbers(0, 9))
    folder, (shard,) = dataset.folder, dataset.manifest.shards
    damaged = flip(folder.store.read(folder / shard.path))
    folder.store.put(folder / shard.path, damaged)
    for path in ("versions/000001.json", "latest.json"):
        folder.put(path, dataset.manifest.but(shards=(shard.but(crc32c=google_crc32c.value(damaged)),)))
    verify(folder)
    with pytest.raises(FormatError, match=f"{shard.path} is damaged"):
        verify(folder, deep=True)


@pytest.mark.parametrize(
    "output",
    [{"layout": "rows"}, {"layout": "blocks", "compression": "gzip", "shuffle": True}, {"layout": "csv"}],
    ids=str,
)
def test_compaction_keeps_the_rows_and_a_source_can_still_be_replaced_or_removed(tmp_path, output):
    settings = {"output": output, "splits": {"train": 0.7, "eval": 0.3}, "sample": 0.5}
    before = convert(tmp_path, [numbers(n, n + 50) for n in range(0, 200, 50)], **settings)
    after = Converted(before.uri, compact(before.folder))
    assert (len(before.manifest.shards), len(after.manifest.shards)) == (8, 2)
    for split in ("train", "eval", "sample"):
        assert sorted(after.column("n", split)) == sorted(before.column("n", split))
    assert len({n // 50 for n in after.column("n")[:30]}) == 4, "the sources are not mixed"
    assert compact(before.folder) is None
    remove(before.folder, [str(tmp_path / "uploads/0001.csv")])
    final = convert(tmp_path, upload(tmp_path, numbers(900, 902), "0002.csv"), **settings)
    assert sorted(final.column("n")) == [*range(50), *range(150, 200), 900, 901]
    assert set(final.column("n", "sample")) <= set(final.column("n"))
    verify(before.folder, deep=True)


def test_compaction_makes_full_sized_shards_and_keeps_source_order_if_asked(tmp_path):
    dataset = in_order(
        tmp_path,
        [numbers(n, n + 20) for n in range(100, 300, 20)],
        output={"layout": "rows", "shard_size": 5000},
    )
    compacted = Converted(dataset.uri, compact(dataset.folder))
    assert compacted.column("n") == list(range(100, 300))
    assert all(4000 < shard.bytes <= 5000 for shard in compacted.manifest.shards[:-1])


def test_compaction_never_brings_back_rows_that_were_removed_meanwhile(tmp_path, monkeypatch):
    dataset = convert(tmp_path, [numbers(0, 5), numbers(5, 9)])
    rewrite = compaction.rewrite

    def remove_first(*arguments, **options):
        remove(dataset.folder, [str(tmp_path / "uploads/0000.csv")])
        return rewrite(*arguments, **options)

    monkeypatch.setattr(compaction, "rewrite", remove_first)
    with pytest.raises(ConflictError):
        compact(dataset.folder)


def overwritten(tmp_path, place, times):
    """A dataset in which each version has only the number of that version."""
    for n in range(1, times + 1):
        dataset = convert(
            tmp_path,
            upload(tmp_path, numbers(n, n + 1) + "x" * n + "\n", "a.csv"),
            destination=place,
            bad_rows={"max": 1},
        )
    return dataset.folder


def test_gc_keeps_recent_and_tagged_versions_and_never_frees_a_number(tmp_path, place):
    folder = overwritten(tmp_path, place, 4)
    history.tag(folder, "prod", 1)
    foreign = ["notes.txt", "shards/mine.tfrecord", "builds/log.txt", "receipts/x.json", "rejects/a.jsonl"]
    for path in foreign:
        folder.store.put(folder / path, b"not shardmill's")
    before = folder.list("")
    assert not collect(folder, keep=1).files, "the default grace was ignored"
    forecast = collect(folder, keep=2, grace=0, dry_run=True)
    assert folder.list("") == before
    done = collect(folder, keep=2, grace=0)
    assert (done.expired, done.files) == ([2], forecast.files)
    assert len(folder.list("shards/")) == 3 + 1
    assert set(foreign) <= set(folder.list(""))
    for version, n in (("prod", 1), (3, 3), (4, 4), (None, 4)):
        verify(folder, deep=True, version=version)
        assert Converted.at(place, version).column("n") == [n]
    for revive in (versions.resolve, history.rollback, lambda *a: history.tag(a[0], "late", a[1])):
        with pytest.raises(UsageError, match="has expired"):
            revive(folder, 2)
    again = collect(folder, keep=2, grace=0)
    assert (again.expired, again.files, versions.version_numbers(folder)) == ([], {}, [1, 2, 3, 4, 5])
    history.untag(folder, "prod")
    assert collect(folder, keep=2, grace=0).expired == [1]


def test_gc_keeps_what_a_running_build_needs_and_clears_up_after_an_abandoned_one(tmp_path):
    folder = overwritten(tmp_path, tmp_path / "dataset", 1)
    build = proven(upload(tmp_path, numbers(7, 8), "b.csv"), folder.uri, bad_rows={"max": 1})
    abandoned = proven(upload(tmp_path, numbers(8, 9), "c.csv"), folder.uri, bad_rows={"max": 1})
    folder.put(abandoned.lease_path, abandoned.lease().but(state="failed"))
    collect(folder, keep=1, grace=0)
    publish(build)
    assert sorted(Converted.at(folder.uri).column("n")) == [1, 7]
    assert len(folder.list("shards/")) == 2
    assert not Path(abandoned.uri, "plan.json").exists()

"""`compact` merges the counts and keys of uploads. Later uploads open few files, and get the same results."""

import random
from collections import Counter

import pytest

import shardmill
from shardmill.errors import FormatError
from shardmill.maintenance import merged_slices
from shardmill.rounds import slices
from shardmill.storage.local import LocalStore
from shardmill.transforms.dedup import stages as dedup
from shardmill.transforms.vocabulary import stages as vocabulary
from tests.support.datasets import Converted, convert, upload

SPEC = {"unique": ["id"], "columns": {"word": {"vocabulary": {"min_count": 3}}}}


class Uploads:
    """Files whose ids and words recur, and a model of the dataset in plain Python."""

    def __init__(self, home):
        self.home, self.uri, self.rows, self.admitted = home, home / "dataset", {}, set()
        self._random = random.Random(0)

    def add(self, count=1, name=None):
        pick, paths = self._random.randrange, []
        for _ in range(count):
            rows = [(pick(400), f"word {pick(60)}") for _ in range(20)]
            paths.append(upload(self.home, "id,word\n" + "".join(f"{n},{w}\n" for n, w in rows), name))
            self.rows[paths[-1]] = rows
        convert(self.home, paths, **SPEC)
        self.admitted |= {word for word, seen in Counter(self._kept().values()).items() if seen >= 3}

    def _kept(self):
        return dict(reversed([row for rows in self.rows.values() for row in rows]))

    def maintain(self):
        shardmill.compact(self.uri)
        shardmill.gc(self.uri, keep=1, grace=0)

    def check(self):
        assert sorted(Converted.at(self.uri).column("id")) == sorted(self._kept())
        assert set(shardmill.load(self.uri).vocabulary("word")[2:]) == self.admitted
        shardmill.verify(self.uri, deep=True)

    def merged_paths(self):
        data = Converted.at(self.uri)
        files = merged_slices.merged_files(data.folder, data.manifest.merged)
        return [self.uri / file.path for file in files]


def test_after_maintenance_an_upload_opens_as_many_files_however_many_came_before(tmp_path, monkeypatch):
    opened, read, counts = [], LocalStore.read, []
    monkeypatch.setattr(LocalStore, "read", lambda *given: opened.append(given[1]) or read(*given))
    for earlier in (3, 30):
        uploads = Uploads(tmp_path / str(earlier))
        uploads.add(earlier)
        uploads.maintain()
        opened.clear()
        uploads.add()
        counts.append(len(set(opened)))
        uploads.check()
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("sliced", [False, True])
def test_results_stay_exact_through_a_datasets_life(tmp_path, monkeypatch, sliced):
    if sliced:
        monkeypatch.setattr(slices, "_LEAST_SLICE", 128)
        monkeypatch.setattr(merged_slices, "FULL_SIZE", 2500)
        monkeypatch.setattr(dedup, "_BYTES_PER_BUCKET", 1500)
        monkeypatch.setattr(vocabulary, "_BYTES_PER_BUCKET", 300)
    uploads = Uploads(tmp_path)
    for _ in range(2):
        uploads.add(3)
        uploads.maintain()
        uploads.check()
    assert shardmill.compact(uploads.uri) is None
    whole, rows = Converted.at(uploads.uri).manifest.version, dict(uploads.rows)

    last = list(uploads.rows)[-1]
    uploads.add(name=last.name)  # its old keys and counts are in a merged file, and must not count
    uploads.check()

    shardmill.rollback(uploads.uri, whole)
    uploads.rows = rows
    uploads.add()
    uploads.check()

    copies = uploads.merged_paths()
    shardmill.remove(uploads.uri, str(newest := list(uploads.rows)[-1]))
    del uploads.rows[newest]
    shardmill.gc(uploads.uri, keep=1, grace=0)
    assert copies
    assert not any(path.exists() for path in copies)
    uploads.add()
    uploads.check()


def test_a_damaged_merged_file_is_repaired_without_any_source(tmp_path):
    uploads = Uploads(tmp_path)
    uploads.add(3)
    uploads.maintain()
    for path in uploads.rows:
        path.write_text("")
    for path in uploads.merged_paths():
        path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(FormatError, match="wrong checksum"):
        shardmill.verify(uploads.uri)
    shardmill.repair(uploads.uri)
    uploads.add()
    uploads.check()

"""A build with a vocabulary or `unique` reads its source once, and never trusts what it kept of it."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import shardmill
from shardmill.build.converting import parsed, writer
from shardmill.build.publish import publish
from shardmill.build.stages import STAGES, Step
from shardmill.build.workers.local import run_locally
from shardmill.catalog.folder import Folder
from shardmill.errors import GateError
from shardmill.format.statistics import Statistics
from shardmill.maintenance.gc import collect
from shardmill.rounds.reports import gather
from shardmill.rows.narrow import narrowed, widened
from shardmill.sources.csv.ranges import CsvRangeReader
from shardmill.storage.local import LocalStore
from shardmill.transforms.vocabulary import dataset_vocabularies
from tests.support.builds import planned
from tests.support.datasets import Converted, convert, upload
from tests.support.vocabularies import values_of
from tests.support.watched import COLUMN_GATE

ORDER = [stage.name for stage in STAGES]
VOCABULARY, UNIQUE = {"columns": {"user": {"vocabulary": {"min_count": 2}}}}, {"unique": ["id"]}
SMALL_UNITS = {"range_size": 3000, "output": {"shard_size": 60_000, "shuffle": False}}
EVERYTHING = SMALL_UNITS | {
    "columns": {
        "user": {"vocabulary": {"min_count": 2}},
        "item": {"type": "int64", "vocabulary": True},
        "shop": {"hash": 50},
        "tags": {"type": "list<string>", "vocabulary": True},
        "price": {"type": "float32"},
    },
    "derive": {"steps": "range(id % 4)"},
    "drop": ["unused"],
    "unique": ["id"],
    "where": "id % 11 != 0",
    "downsample": {"where": "label = 0", "keep": 0.5},
    "splits": {"train": 0.7, "eval": 0.3},
    "split_by": ["unused"],
    "sample": 0.2,
    "lineage": True,
    "bad_rows": {"max": 100},
}


def events(count):
    rng, lines = random.Random(1), ["id,user,item,shop,tags,price,note,label,unused"]
    for number in range(count):
        user = rng.choice(["", f"u{int(300 ** rng.random())}", f"a rather long name {rng.randrange(9)}"])
        tags = json.dumps(rng.sample("abcdef", rng.randrange(3))).replace('"', '""')
        price = "cheap" if number % 97 == 50 else rng.choice(["", rng.uniform(-9, 9)])
        cells = [rng.randrange(3 * count), user, rng.randrange(-5, 40), f"s{number % 13}", f'"{tags}"', price]
        lines.append(",".join(map(str, [*cells, "é" * rng.randrange(4), number % 2, rng.randrange(50)])))
    return "\n".join(lines) + "\n"


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(parsed, "BYTES_PER_SLICE", 3000)
    monkeypatch.setattr(dataset_vocabularies, "_BYTES_PER_FILE", 1500)


@pytest.mark.parametrize("settings", [VOCABULARY, UNIQUE, VOCABULARY | UNIQUE])
def test_the_source_is_read_once(tmp_path, monkeypatch, settings):
    source = upload(tmp_path, "id,user\n" + "".join(f"{n % 900},u{n % 70}\n" for n in range(1000)))
    build, read, sizes = planned(source, tmp_path / "dataset", **settings), LocalStore.read, []

    def counting(self, uri, *arguments, **options):
        data = read(self, uri, *arguments, **options)
        sizes.append(len(data) * (uri == str(source)))
        return data

    monkeypatch.setattr(LocalStore, "read", counting)
    run(build, STAGES)
    assert sum(sizes) == source.stat().st_size - len("id,user\n")
    assert not build.folder.list("parsed/")


def test_rows_are_kept_again_after_a_wrong_guess_of_a_type(tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.sources.csv.probe._SAMPLES", 2)
    ids = [0.5 if n == 25_012 else n for n in range(30_000)]
    lines = (f'{one},u{n % 7},"x' + "\n1,ghost,x" * 9 + '"\n' for n, one in enumerate(ids))
    source = upload(tmp_path, "id,user,note\n" + "".join(lines))
    build = planned(source, tmp_path / "dataset", range_size=50_001, **VOCABULARY | UNIQUE)
    assert build.plan.recipe.columns[0].type == "int64"
    run(build, STAGES[: ORDER.index("check_rows")])
    monkeypatch.setattr(CsvRangeReader, "fetch", None)
    run(build, STAGES[ORDER.index("check_rows") :])
    dataset = Converted(build.folder.uri, publish(build).manifest)
    assert dataset.column("id") == ids
    assert not build.folder.list("parsed/")


def run(build, stages):
    for stage in stages:
        if isinstance(stage, Step):
            stage.run(build)
        elif stage.when.of_plan(build.plan):
            run_locally(build, stage.name)


def outcome(uri):
    dataset = Converted.at(uri)
    (source,) = dataset.manifest.read_sources()
    shardmill.verify(uri, deep=True)
    tallies = dataset.folder.read_document(dataset.manifest.statistics, Statistics).splits
    return {
        "rows": [dataset.rows(split) for split in ("train", "eval", "sample")],
        "rejects": dataset.rejects(),
        "source": (source.rows, source.dropped, source.ids, source.crc32c),
        "vocabularies": [list(shardmill.load(uri).vocabulary(name)) for name in ("user", "item", "tags")],
        "counted": {split: (own.rows, own.columns["user"].counts) for split, own in tallies.items()},
    }


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def test_kept_rows_give_what_the_source_gives_and_damaged_ones_are_not_used(
    tmp_path, monkeypatch, small_files
):
    source, fetch, fetched, outcomes = upload(tmp_path, events(1200)), CsvRangeReader.fetch, [], {}
    monkeypatch.setattr(CsvRangeReader, "fetch", lambda *arguments: fetched.append(1) or fetch(*arguments))
    harms = {
        "none": ("parsed/*", lambda path: None),
        "lost": ("parsed/*", Path.unlink),
        "altered": ("parsed/*", flip_last_byte),
        "cut short": ("parsed/*", lambda path: path.write_bytes(path.read_bytes()[:100])),
        "rejects": ("rejects/*", flip_last_byte),
        "receipts": ("receipts/*", flip_last_byte),
    }
    for name, (pattern, harm) in harms.items():
        build = planned(source, tmp_path / name, **EVERYTHING)
        run(build, STAGES[: ORDER.index("recount")])
        for path in (tmp_path / name).glob(pattern):
            harm(path)
        fetched.clear()
        run(build, STAGES[ORDER.index("recount") :])
        publish(build)
        assert bool(fetched) == (name != "none")
        outcomes[name] = outcome(tmp_path / name)
        assert outcomes[name] == outcomes["none"], name
    assert set(outcomes["none"]["source"][1]) == {"where", "unique", "downsample"}
    assert len(outcomes["none"]["rejects"]) == 12


def test_a_unit_that_fails_halfway_counts_nothing_twice(tmp_path, monkeypatch, small_files):
    source = upload(tmp_path, "user\n" + "".join(f"u{n % 700}\n" for n in range(3000)))
    build = planned(source, tmp_path / "dataset", range_size=500, **VOCABULARY)
    run(build, STAGES[:-2])
    monkeypatch.setattr(writer, "_WRITTEN_IN_PLACE", 0)  # so that shards are written before the damage is met
    last = gather(build, build.counted_settlement().reports)[build.plan.files[0].id].units[0].output.parsed
    flip_last_byte(tmp_path / "dataset" / last.files[-1].path)
    run(build, STAGES[-2:])
    manifest = publish(build).manifest
    assert build.folder.read_document(manifest.statistics, Statistics).splits["train"].rows == 3000
    assert manifest.read_sources()[0].ids["user"] == (702, 3000, 0)
    assert sorted(values_of(build.folder.uri)) == sorted(f"u{n}" for n in range(700))


def test_a_blocked_build_keeps_no_parsed_rows_and_can_be_approved(tmp_path, place):
    with pytest.raises(GateError):
        convert(tmp_path, "user,n\na,1\na,500\n", destination=place, gates=COLUMN_GATE, **VOCABULARY)
    assert not Folder(place).list("parsed/")
    assert shardmill.approve(place).rows == 2


def test_gc_deletes_the_parsed_rows_only_of_a_build_that_is_over(tmp_path):
    uri = convert(tmp_path, "user\na\n", **VOCABULARY).uri
    build = planned(upload(tmp_path, "user\nb\n"), uri, **VOCABULARY)
    run(build, STAGES[:1])
    collect(build.folder, keep=1, grace=0)
    assert build.folder.list("parsed/")
    build.folder.delete(build.lease_path)
    collect(build.folder, keep=1, grace=0)
    assert not build.folder.list("parsed/")


def test_narrowed_cells_come_back_whatever_bits_differ():
    rng = np.random.default_rng(0)
    shifts = [(high, low) for high in range(64) for low in range(0, 64 - high, 7)]
    cells = np.column_stack(
        [rng.integers(2**64, size=50, dtype=np.uint64) >> high << low for high, low in shifts]
    )
    cells = cells.view(np.int64) ^ rng.integers(-(2**63), 2**63, len(shifts))
    present = rng.random(cells.shape) < np.linspace(0, 1, len(shifts))
    assert np.array_equal(widened(narrowed(cells.copy(), present), *cells.shape)[present], cells[present])

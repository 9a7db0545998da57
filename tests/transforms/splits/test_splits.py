import numpy as np
import pytest

from shardmill.errors import DataError
from tests.support.datasets import convert, in_order
from tests.support.docs import snippets

SHARES = {"train": 0.8, "eval": 0.2}
VISITS = "user,n\n" + "".join(f"u{n % 500},{n}\n" for n in range(5000))


def test_a_key_never_crosses_splits_in_any_file_or_version(tmp_path):
    convert(tmp_path, VISITS, splits=SHARES, split_by=["user"], range_size=999)
    reordered = "n;user\n" + "".join(f'{n};" u{n} "\n' for n in range(500))
    dataset = convert(tmp_path, reordered, splits=dict(reversed(SHARES.items())), split_by=["user"])
    train, held_out = ({user.strip() for user in dataset.column("user", split)} for split in SHARES)
    assert train.isdisjoint(held_out)
    assert 70 < len(held_out) < 130


def test_the_hash_is_the_one_that_the_docs_specify(tmp_path):
    documented = {}
    exec(next(code for code in snippets("internals/format.md") if "def split_of" in code), documented)
    text = "b,a\n" + "".join(f"é{n},{n if n % 7 else 'NA'}\n" for n in range(300))
    dataset = convert(tmp_path, text, splits=SHARES)
    for split in SHARES:
        cells = [
            {"a": "" if row["a"] is None else str(row["a"]), "b": row["b"]} for row in dataset.rows(split)
        ]
        assert {documented["split_of"](row, SHARES) for row in cells} == {split}


def test_the_default_key_stays_the_first_versions_columns(tmp_path):
    first = convert(tmp_path, VISITS, splits=SHARES)
    wider = "user,n,extra\n" + "".join(f"{line},x\n" for line in VISITS.splitlines()[1:])
    second = convert(tmp_path, wider, splits=SHARES, allow={"new_columns": True})
    assert sorted(second.column("n", "eval")) == sorted(2 * first.column("n", "eval"))


def test_a_key_need_not_be_stored(tmp_path):
    stored = convert(tmp_path / "a", VISITS, splits=SHARES, split_by="user")
    dropped = convert(tmp_path / "b", VISITS, splits=SHARES, split_by="user", drop="user")
    assert list(dropped.types) == ["n"]
    assert sorted(dropped.column("n", "eval")) == sorted(stored.column("n", "eval"))


def test_splits_by_a_columns_value(tmp_path):
    settings = {"splits": {"train": ["a", 1], "test": ["b"]}, "split_by": "fold"}
    dataset = in_order(tmp_path, "n,fold\n1,a\n2,b\n3,1\n", **settings)
    assert (dataset.column("n", "train"), dataset.column("n", "test")) == ([1, 3], [2])
    with pytest.raises(DataError, match='column "fold": "c" is in no split'):
        in_order(tmp_path, "n,fold\n4,c\n", **settings)


def test_splits_by_a_time_cut_off(tmp_path):
    text = "n,at\n1,2025-12-31T23:59:59\n2,2026-01-01\n3,2026-01-01T00:30+01:00\n4,\n"
    splits = {"train": {"before": "2026-01-01"}, "eval": {"since": "2026-01-01"}}
    dataset = in_order(tmp_path, text, splits=splits, split_by="at", bad_rows={"max": 1})
    assert (dataset.column("n", "train"), dataset.column("n", "eval")) == ([1, 3], [2])
    assert dataset.manifest.rejected_rows == 1


def test_a_sample_is_uniform_extra_and_the_same_however_the_source_is_cut(tmp_path):
    source = tmp_path / "numbers.csv"
    source.write_text("n\n" + "".join(f"{n:05d}\n" for n in range(50_000)))
    settings = {"sample": 0.02, "columns": {"n": {"type": "int64"}}}
    whole = convert(tmp_path / "a", source, **settings)
    cut = convert(tmp_path / "b", source, range_size=5000, output={"shard_size": "200KB"}, **settings)
    sample = sorted(whole.column("n", "sample"))
    assert whole.manifest.rows == len(whole.rows()) == 50_000
    assert sample == sorted(set(cut.column("n", "sample")))
    assert all(65 < count < 135 for count in np.bincount(np.array(sample) // 5000))


def test_each_shard_draws_from_the_whole_source_in_a_seeded_order(tmp_path):
    text = "n\n" + "".join(f"{n}\n" for n in range(100_000, 140_000))

    def shuffled(name, seed):
        return convert(tmp_path / name, text, output={"layout": "rows", "shard_size": "200KB", "seed": seed})

    dataset = shuffled("a", 1)
    values = dataset.column("n")
    assert len(dataset.manifest.shards) > 5
    assert len({n // 4000 for n in values[:200]}) == 10
    assert values == shuffled("b", 1).column("n") != shuffled("c", 2).column("n")
    assert sorted(values) == list(range(100_000, 140_000))

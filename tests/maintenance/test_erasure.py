"""The steps of "Erasing one person's data" in docs/reference/lifecycle.md."""

import re
from pathlib import Path

import pytest

import shardmill
from shardmill.errors import DataError, GateError
from tests.support.datasets import upload

PERSON = "ada@example.com"


def holders(dataset):
    """The top folders that have a file with the person's name."""
    files = (path for path in dataset.rglob("*") if path.is_file())
    return {path.relative_to(dataset).parts[0] for path in files if PERSON.encode() in path.read_bytes()}


def test_the_steps_leave_no_byte_of_a_person(tmp_path):
    dataset, table, header = tmp_path / "dataset", tmp_path / "users.csv", "id,at,user,friend,shop,amount\n"
    table.write_text(f"user,age\n{PERSON},36\nbob,50\n")
    spec = {
        "source": str(tmp_path / "uploads"),
        "destination": str(dataset),
        "output": {"compression": "none"},
        "sample": 0.99,
        "bad_rows": {"max": 1},
        "unique": ["id"],
        "lookups": {name: {"source": str(table), "key": ["user"], "by": [name]} for name in ("user", "shop")},
        "order_by": ["at"],
        "history": {"before": {"by": ["shop"], "agg": "last", "of": "user"}},
        "columns": {"friend": {"vocabulary": {"min_count": 2}}, "shop": {"vocabulary": {}}},
        "gates": [{"column": "amount", "max": 100}],
    }
    days = [
        f"1,10,bob,bob,bob,1\n2,11,{PERSON},{PERSON},bob,2\n{PERSON},too few cells\n",
        "3,20,bob,bob,bob,3\n",  # it does not name her, but its row's history does
        f"4,30,bob,bob,bob,4\n5,31,bob,bob,{PERSON},5\n",
    ]
    for rows in days:
        upload(tmp_path, header + rows)
        shardmill.convert(spec=spec, workers=1)
    shardmill.tag(dataset, "prod")
    shardmill.compact(dataset)
    upload(tmp_path, f"{header}6,40,bob,bob,bob,6\n7,41,{PERSON},bob,bob,999\n")
    unrelated = upload(tmp_path, f"{header}8,50,bob,bob,bob,999\n")
    with pytest.raises(GateError):
        shardmill.convert(spec=spec, workers=1)
    upload(tmp_path, f"{header}9,60,bob,bob,bob,9\n10,61,bob,bob,bob,{PERSON}\n")
    with pytest.raises(DataError):
        shardmill.convert(spec=spec, workers=1)
    assert holders(dataset) >= {
        *("shards", "samples", "rejects", "statistics", "vocabularies", "counts"),
        *("events", "lookups", "leases", "refused"),
    }
    first, _, third = (source.key for source in shardmill.load(dataset).manifest.sources)
    assert list(dataset.glob(f"keys/{first}-*"))

    for path in (table, *Path(spec["source"]).iterdir()):
        if PERSON in (text := path.read_text()):
            path.write_text(re.sub(rf".*{PERSON}.*\n", "", text))
    unrelated.unlink()
    shardmill.convert(spec=spec, workers=1, rebuild=True, new_vocabulary=True)
    shardmill.untag(dataset, "prod")
    shardmill.gc(dataset, keep=1, grace=0)

    assert holders(dataset) == set()
    assert [path for key in (first, third) for path in dataset.rglob(f"{key}-*")] == []  # hashes of keys too
    assert shardmill.load(dataset).to_arrow()["id"].to_pylist() == [1, 3, 4, 6, 9]

"""For install.sh: a conversion from and to the loopback bucket, with whatever versions are installed."""

import importlib.util
import sys
from pathlib import Path

import shardmill
from tests.support.bucket import serve

ROWS = 200_000
"""Enough for a shard that needs a resumable upload."""


def check() -> None:
    assert Path(shardmill.__file__).is_relative_to(sys.prefix)
    spec = {"columns": {"city": {"vocabulary": {}}}, "derive": {"twice": "2 * id"}}
    with serve() as bucket:
        bucket.put("gs://uploads/a.csv", b"id,city\n" + b"".join(b"%d,Oslo\n" % n for n in range(ROWS)))
        bucket.fail("cut", "write", "shards/")
        data = shardmill.convert("gs://uploads/*.csv", "gs://datasets/d", spec)
        assert any("upload_id" in request.query for request in bucket.requests("write"))
        shardmill.verify(data.uri, deep=True)
        assert sum(batch["twice"].sum() for batch in data.batches()) == ROWS * (ROWS - 1)
        assert data.statistics["id"].max == ROWS - 1
    if importlib.util.find_spec("tensorflow"):  # which cannot be pointed at a loopback bucket
        Path("b.csv").write_text("id,x,city\n1,0.5,Oslo\n2,1.5,Rome\n")
        for layout in ("rows", "blocks", "csv"):
            batch = (
                shardmill.convert("b.csv", layout, layout=layout)
                .tf_dataset(shuffle=True)
                .get_single_element()
            )
            assert sum(batch["x"]) == 2


if __name__ == "__main__":
    check()

"""feeding_peers.py NAME PARQUET FOLDER: read the click rows with another loader, and print what that cost.

It runs in an environment that has no shardmill. The rows are first stored in FOLDER, unless they are there.
Each loader shuffles, and gives batches of two matrices and a label. Imports and storing are left out.
"""

import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader

BATCH, ROW_GROUP = 8192, 122_880
CLUMP = 256
"""LanceDB keeps this many rows together. Shuffling single rows is many times slower."""
SINGLE_ROWS = 8 * BATCH
"""The loaders that hand over one row at a time get only this many."""


def matrices(table: pa.Table) -> dict[str, np.ndarray]:
    table = {name: table[name].to_numpy() for name in table.column_names}
    dense, ids = (np.column_stack([table[name] for name in table if name[0] == first]) for first in "IC")
    return {"dense": dense, "ids": ids, "label": table["label"].astype(np.int64)}


def single_rows(parquet: str) -> Iterable[dict]:
    dense, ids, labels = (matrix[:SINGLE_ROWS] for matrix in matrices(pq.read_table(parquet)).values())
    return ({"dense": a, "ids": b, "label": int(c)} for a, b, c in zip(dense, ids, labels, strict=True))


def vortex(parquet: str, folder: Path):
    """It shuffles as the Parquet reader does: runs as long as DuckDB's row groups, and their rows."""
    import vortex

    if not folder.exists():
        vortex.io.write(pq.read_table(parquet), str(folder))

    def batches():
        scan, random = vortex.open(str(folder)).to_repeated_scan(), np.random.default_rng(0)
        rows = pq.read_metadata(parquet).num_rows
        for first in random.permutation(range(0, rows, ROW_GROUP)).tolist():
            table = scan.execute(row_range=(first, min(first + ROW_GROUP, rows))).read_all().to_arrow_table()
            arrays = matrices(table)
            order = random.permutation(len(table))
            for start in range(0, len(order), BATCH):
                yield {name: array[order[start : start + BATCH]] for name, array in arrays.items()}

    return batches


def lancedb(parquet: str, folder: Path):
    """Its `Permutation` gives whole Arrow batches, and so is its fastest way."""
    import lancedb
    from lancedb.permutation import Permutation, permutation_builder

    if not folder.exists():
        columns = {
            name: pa.FixedSizeListArray.from_arrays(one.ravel(), one.shape[1]) if one.ndim > 1 else one
            for name, one in matrices(pq.read_table(parquet)).items()
        }
        lancedb.connect(folder).create_table("clicks", pa.table(columns))

    def batches():
        table = lancedb.connect(folder).open_table("clicks")
        order = permutation_builder(table).shuffle(seed=0, clump_size=CLUMP).execute()
        for batch in Permutation.from_tables(table, order).with_format("arrow").iter(BATCH):
            arrays = {n: batch[n].flatten().to_numpy().reshape(len(batch), -1) for n in ("dense", "ids")}
            yield arrays | {"label": batch["label"].to_numpy()}

    return batches


def litdata(parquet: str, folder: Path):
    from litdata import StreamingDataset
    from litdata.streaming import Cache

    if not folder.exists():
        cache = Cache(str(folder), chunk_bytes="64MB")
        for number, row in enumerate(single_rows(parquet)):
            cache[number] = row
        cache.done()
        cache.merge()
    return lambda: DataLoader(StreamingDataset(str(folder), shuffle=True), BATCH)


def mosaic(parquet: str, folder: Path):
    # Its ready-made datasets import torchvision, which does not load beside every build of PyTorch.
    sys.modules.update({f"streaming.{name}": ModuleType(name) for name in ("multimodal", "text", "vision")})
    from streaming import MDSWriter, StreamingDataset

    if not folder.exists():
        columns = {"dense": "ndarray:float32:13", "ids": "ndarray:int32:26", "label": "int"}
        with MDSWriter(out=str(folder), columns=columns) as writer:
            for row in single_rows(parquet):
                writer.write(row)
    return lambda: DataLoader(StreamingDataset(local=str(folder), shuffle=True, batch_size=BATCH), BATCH)


if __name__ == "__main__":
    name, parquet, folder = sys.argv[1:]
    read = {"vortex": vortex, "lancedb": lancedb, "litdata": litdata, "mosaic": mosaic}[name](
        parquet, Path(folder)
    )
    began = time.process_time()
    rows = sum(len(batch["label"]) for batch in read())
    print(json.dumps({"rows": rows, "cpu_seconds": time.process_time() - began}))

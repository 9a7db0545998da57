"""One contender: python peers.py NAME WARM_UP SOURCE... OUTPUT_FOLDER. Prints CPU seconds per source.

Each runs in a process of its own, once on a small file to warm up and then on the real one. tfx-bsl
runs in an environment that has no shardmill, so nothing is imported before it is needed.
"""

import csv
import gc
import shutil
import sys
import time
from functools import partial
from pathlib import Path


def arrow_batches(source):
    import pyarrow as pa
    import pyarrow.csv

    pa.set_cpu_count(1)
    with source.open() as file:
        names = next(csv.reader(file))
    types = dict.fromkeys(names, pa.float32())
    types |= {name: pa.int64() for name in names if name[0] == "i" or name in ("label", "stars")}
    types |= {name: pa.string() for name in names if name[0] == "c" or name == "review"}
    return pyarrow.csv.open_csv(
        source,
        pyarrow.csv.ReadOptions(use_threads=False, block_size=4 << 20),
        pyarrow.csv.ParseOptions(newlines_in_values="review" in names),
        pyarrow.csv.ConvertOptions(column_types=types, strings_can_be_null=True),
    )


def pyarrow_alone(source, _output):
    for _ in arrow_batches(source):
        pass


def polars_alone(source, _output):
    import polars

    kinds = {"float": polars.Float32, "int64": polars.Int64, "string": polars.String}
    polars.read_csv(source, schema={f.name: kinds[str(f.type)] for f in arrow_batches(source).schema})


def tfx_bsl(source, output):
    import numpy as np
    import pyarrow as pa
    import tensorflow as tf
    from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder

    def one_value_lists(column):
        ends = np.cumsum(column.is_valid().to_numpy(zero_copy_only=False), dtype=np.int32)
        values = column.drop_null()
        values = values.cast(pa.binary()) if values.type == pa.string() else values
        return pa.ListArray.from_arrays(np.append(np.int32(0), ends), values)

    encoder = RecordBatchToExamplesEncoder()
    with tf.io.TFRecordWriter(str(output / "rows.tfrecord")) as writer:
        for batch in arrow_batches(source):
            lists = pa.RecordBatch.from_arrays(list(map(one_value_lists, batch.columns)), batch.schema.names)
            for record in encoder.encode(lists):
                writer.write(record)


def tutorial_loop(source, output):
    """One `tf.train.Feature` per cell, in Python."""
    import tensorflow as tf

    train = tf.train
    makers = {
        "float": lambda cell: train.Feature(float_list=train.FloatList(value=[float(cell)])),
        "int64": lambda cell: train.Feature(int64_list=train.Int64List(value=[int(cell)])),
        "string": lambda cell: train.Feature(bytes_list=train.BytesList(value=[cell.encode()])),
    }
    maker = {field.name: makers[str(field.type)] for field in arrow_batches(source).schema}
    with source.open(newline="") as file, tf.io.TFRecordWriter(str(output / "rows.tfrecord")) as writer:
        for row in csv.DictReader(file):
            features = {name: maker[name](cell) for name, cell in row.items() if cell}
            writer.write(train.Example(features=train.Features(feature=features)).SerializeToString())


def shardmill(source, folder, **settings):
    from shardmill.build.driver import run
    from shardmill.build.sense import Request
    from shardmill.schema.specs import parse_spec

    settings["output"] = {"layout": "rows"} | settings.get("output", {})  # as the peers write
    assert run(
        parse_spec({"destination": str(folder), **settings}), Request((str(source),), workers=1)
    ).manifest


CONTENDERS = {
    "TensorFlow's tutorial loop": tutorial_loop,
    "pyarrow with tfx-bsl": tfx_bsl,
    "shardmill, defaults": shardmill,
    "shardmill, no shuffling or statistics": partial(shardmill, statistics=False, output={"shuffle": False}),
    "pyarrow, parsing alone": pyarrow_alone,
    "Polars, parsing alone": polars_alone,
}


def preload(source):
    """Into the page cache. Filling that can cost a virtual machine 2 CPU seconds per GB, or nothing."""
    for path in source.iterdir() if source.is_dir() else [source]:
        with path.open("rb") as file:
            while file.read(2**22):
                pass


def cpu_seconds(contender, source, output):
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True)
    preload(source)
    gc.collect()  # or the one sweep that follows the imports would fall on any of the runs
    started = time.process_time()
    contender(source, output)
    spent = time.process_time() - started
    shutil.rmtree(output)
    return spent


if __name__ == "__main__":
    name, warm_up, *sources, output = sys.argv[1:]
    cpu_seconds(CONTENDERS[name], Path(warm_up), Path(output))
    print(*(cpu_seconds(CONTENDERS[name], Path(source), Path(output)) for source in sources))

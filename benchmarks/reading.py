"""How fast training gets its batches, and how well they are shuffled.

Times are CPU seconds of this process, all threads included, for 45 features and the label of wide.csv.
A graph loop takes the batches, as in a compiled training step. A Python loop is timed too: it adds
about 20 microseconds per tensor, whatever made it. The CSV peers and vectors give two tensors a batch,
and the other ways 46.
"""

import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

import keras
import numpy as np
import pyarrow.csv
import tensorflow as tf

import shardmill
from benchmarks import inputs
from benchmarks.targets import at_least, at_most
from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.schema.specs import parse_spec

FEATURES = [f"f{i}" for i in range(45)]
LABEL_PLACE = 149
BATCH, STEPS, REPEATS, MEGABYTES = 256, 1000, 5, 200
AUTOTUNE = tf.data.AUTOTUNE
_CSV_COLUMNS = {"record_defaults": [0.0] * 45 + [np.int64(0)], "select_cols": [*range(45), LABEL_PLACE]}

# What must be at least this many times as fast as what.
TARGETS = [
    ("blocks with a vector", "CsvDataset", 12),
    ("blocks with a vector", "TextLineDataset", 5),
    ("blocks", "CsvDataset", 12),
    ("blocks", "TextLineDataset", 5),
    ("vectors", "TextLineDataset", 3),
    ("rows", "TFRecordDataset", 1),
]
SHUFFLE_TARGET = 0.12
WORKERS = "sorted, stored in order, the worst of 8 workers with batches of 1,024"


def convert(source, destination, **settings):
    spec = parse_spec({"destination": str(destination), "statistics": False, **settings})
    driver.run(spec, Request(named=(str(source),))).check()
    return shardmill.load(destination)


def _stacked(*columns):
    return {"features": tf.stack(columns[:-1], axis=1)}, columns[-1]


def csv_dataset(path):
    rows = tf.data.experimental.CsvDataset(str(path), header=True, **_CSV_COLUMNS)
    return rows.batch(BATCH).map(_stacked, AUTOTUNE).prefetch(AUTOTUNE)


def text_line_dataset(path):
    lines = tf.data.TextLineDataset(str(path)).skip(1).batch(BATCH)
    return lines.map(lambda x: _stacked(*tf.io.decode_csv(x, **_CSV_COLUMNS)), AUTOTUNE).prefetch(AUTOTUNE)


def tfrecord_dataset(data):
    """The pipeline that TensorFlow's performance guide leads to."""
    features = dict.fromkeys(FEATURES, tf.io.FixedLenFeature([], tf.float32, 0.0))
    features["label"] = tf.io.FixedLenFeature([], tf.int64, 0)

    def parse(records):
        parsed = tf.io.parse_example(records, features)
        return parsed, parsed.pop("label")

    paths = tf.data.Dataset.from_tensor_slices([f"{data.uri}/{shard.path}" for shard in data.manifest.shards])
    records = paths.shuffle(len(paths)).interleave(tf.data.TFRecordDataset, num_parallel_calls=AUTOTUNE)
    return records.shuffle(10_000).batch(BATCH).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


def ways_to_read(source, scratch):
    """By name: a function that makes one epoch, and the bytes stored. Only the CSV peers do not shuffle."""
    vector = {"vectors": {"features": FEATURES}}
    settings = {
        "rows": {"output": {"layout": "rows"}},
        "vectors": {"select": [*FEATURES, "label"], "output": {"layout": "rows"}, **vector},
        "blocks": {"output": {"layout": "blocks"}},
        "blocks with a vector": {"output": {"layout": "blocks"}, **vector},
        "plain blocks with a vector": {"output": {"layout": "blocks", "compression": "none"}, **vector},
        "blocks with gzip": {"output": {"layout": "blocks", "compression": "gzip"}},
        "csv": {"output": {"layout": "csv"}},
    }
    datasets = {name: convert(source, scratch / name, **spec) for name, spec in settings.items()}
    sizes = {name: sum(shard.bytes for shard in data.manifest.shards) for name, data in datasets.items()}
    ways = {
        "CsvDataset": (partial(csv_dataset, source), source.stat().st_size),
        "TextLineDataset": (partial(text_line_dataset, source), source.stat().st_size),
        "TFRecordDataset": (partial(tfrecord_dataset, datasets["rows"]), sizes["rows"]),
    }
    for name, data in datasets.items():
        arguments = {"batch_size": BATCH, "columns": list(data.vectors) or FEATURES, "label": "label"}
        arguments["impute"] = "zero"
        ways[name] = (partial(data.tf_dataset, **arguments), sizes[name])
        if name in ("rows", "vectors", "blocks", "csv"):
            ways[f"{name} as NumPy"] = (partial(data.batches, **arguments, epochs=STEPS), sizes[name])
    return ways


def least_seconds(read):
    """The least of a few passes, each from a new iterator and so with its start-up."""
    times = []
    while len(times) < REPEATS and sum(times) < 5:  # a long pass is steady enough alone
        start = time.process_time()
        assert read() == STEPS
        times.append(time.process_time() - start)
    return round(min(times), 2)


def reading_seconds(batches):
    if not isinstance(batches, tf.data.Dataset):
        return {"python_loop": least_seconds(lambda: sum(1 for _ in islice(batches, STEPS)))}
    batches = batches.repeat().take(STEPS)

    @tf.function
    def count(iterator):
        steps = 0
        for _ in iterator:
            steps += 1
        return steps

    count.get_concrete_function(iter(batches))
    return {
        "graph_loop": least_seconds(lambda: count(iter(batches))),
        "python_loop": least_seconds(lambda: sum(1 for _ in batches)),
    }


def keras_epoch_seconds(batches):
    """CPU and wall seconds of a small network's second epoch, when nothing is left to compile."""
    inputs = {name: keras.Input(spec.shape[1:], name=name) for name, spec in batches.element_spec[0].items()}
    x = inputs["features"] if "features" in inputs else keras.ops.stack(list(inputs.values()), axis=1)
    x = keras.layers.Dense(64, activation="relu")(x)
    model = keras.Model(inputs, keras.layers.Dense(1)(x))
    model.compile("adam", "mse")
    model.fit(batches.take(5), shuffle=False, verbose=0)
    cpu, wall = time.process_time(), time.perf_counter()
    model.fit(batches, shuffle=False, verbose=0)
    return {"cpu": round(time.process_time() - cpu, 2), "wall": round(time.perf_counter() - wall, 2)}


def label_distance(data, batch=BATCH, shard=(0, 1)):
    """The mean total-variation distance between a whole batch's mix of labels and the dataset's."""
    batches = data.batches(batch_size=batch, columns=["label"], shard=shard, drop_remainder=True)
    mixes = np.array([np.bincount(one["label"], minlength=10) for one in batches]) / batch
    return round(float(np.abs(mixes - 0.1).sum(axis=1).mean() / 2), 3)


def shuffling(source, scratch):
    table = pyarrow.csv.read_csv(source)
    table = table.set_column(LABEL_PLACE, "label", [np.arange(len(table)) * 10 // len(table)])
    ordered, by_class = scratch / "sorted.csv", scratch / "classes"
    pyarrow.csv.write_csv(table, ordered)
    by_class.mkdir()
    for label in range(10):
        pyarrow.csv.write_csv(table.filter(table["label"].to_numpy() == label), by_class / f"{label}.csv")
    cases = {
        "sorted, default shards": (ordered, {}),
        "sorted, 8 MiB shards": (ordered, {"shard_size": "8MiB"}),
        "one class per file, default shards": (by_class, {}),
        "one class per file, 8 MiB shards": (by_class, {"shard_size": "8MiB"}),
    }
    distances = {
        name: label_distance(convert(path, scratch / name, output=output))
        for name, (path, output) in cases.items()
    }
    in_order = convert(ordered, scratch / "in order", output={"layout": "blocks", "shuffle": False})
    return distances | {WORKERS: max(label_distance(in_order, 1024, (index, 8)) for index in range(8))}


def run(scratch: Path) -> dict:
    source = inputs.make("wide", scratch, MEGABYTES)
    figures = {}
    for name, (make, size) in ways_to_read(source, scratch).items():
        batches = make()
        figures[name] = {
            "cpu_seconds": reading_seconds(batches),
            "size_against_csv": round(size / source.stat().st_size, 2),
        }
        if isinstance(batches, tf.data.Dataset):
            figures[name]["keras_epoch_seconds"] = keras_epoch_seconds(batches)
        print(name, figures[name], file=sys.stderr)
    targets = []
    for ours, peer, least in TARGETS:
        for loop, seconds in figures[ours]["cpu_seconds"].items():
            ratio = figures[peer]["cpu_seconds"][loop] / seconds
            targets.append(at_least(f"{ours} against {peer}, {loop.replace('_', ' ')}", ratio, least))
    distances = shuffling(source, scratch)
    for name in ("sorted, default shards", "sorted, 8 MiB shards", WORKERS):
        targets.append(at_most(name, distances[name], SHUFFLE_TARGET))
    return {"reading": figures, "label_distance": distances, "targets": targets}

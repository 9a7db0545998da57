"""Whether a model learns as well from sorted rows that are stored in order as from rows stored shuffled."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import shardmill
from benchmarks.targets import at_most

ROWS, HELD_OUT, FEATURES, CLASSES, SEEDS = 500_000, 50_000, 20, 10, 3
IN_ORDER, SHUFFLED = "Stored in order, the default", "Stored shuffled"
WAYS = {IN_ORDER: (False, True), SHUFFLED: (True, True), "Stored in order, and not mixed": (False, False)}
"""Whether rows are shuffled when they are stored, and when they are read."""


def examples(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Label random points by a fixed random network, and sort them by label."""
    teacher = np.random.default_rng(0)
    hidden, last = teacher.normal(size=(FEATURES, 16)), teacher.normal(size=(16, CLASSES))
    points = np.random.default_rng(seed).normal(size=(rows, FEATURES)).astype(np.float32)
    labels = (np.tanh(points @ hidden / 4) @ last).argmax(axis=1)
    order = labels.argsort(kind="stable")
    return points[order], labels[order]


def accuracy(dataset: Path, mixes: bool, seed: int) -> float:
    import keras

    keras.utils.set_random_seed(seed)
    points = keras.Input((FEATURES,), name="x")
    model = keras.Model({"x": points}, keras.layers.Dense(CLASSES)(keras.layers.Dense(64, "relu")(points)))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.003), loss, steps_per_execution=32)
    batches = shardmill.load(dataset).tf_dataset(batch_size=256, shuffle=mixes, seed=seed)
    model.fit(batches, shuffle=False, verbose=0)
    held_out, labels = examples(HELD_OUT, seed=2)
    return float((np.argmax(model({"x": held_out}), axis=1) == labels).mean())


def run(scratch: Path) -> dict:
    (folder := scratch / "accuracy").mkdir()
    points, labels = examples(ROWS, seed=1)
    table = pa.table({"y": labels, **{f"x{n}": points[:, n] for n in range(FEATURES)}})
    pyarrow.csv.write_csv(table, folder / "sorted.csv")
    for stored in (False, True):
        spec = {"label": "y", "vectors": {"x": ["x*"]}, "output": {"shuffle": stored, "shard_size": "8MiB"}}
        shardmill.convert(folder / "sorted.csv", to=folder / str(stored), spec=spec)
    runs = {
        name: [accuracy(folder / str(stored), mixes, seed) for seed in range(SEEDS)]
        for name, (stored, mixes) in WAYS.items()
    }
    lost = float(np.mean(runs[SHUFFLED]) - np.mean(runs[IN_ORDER]))
    return {"runs": runs, "targets": [at_most("Accuracy lost by storing in order", max(lost, 0), 0.005)]}

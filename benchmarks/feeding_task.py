"""feeding_task.py WAY PATH [EPOCHS]: read the click rows, and print what that cost.

One batch comes first, from a reader of its own, so that imports are left out as they are for the peers.
Making the timed reader and starting it are counted.
"""

import json
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path

BATCH = 8192


def opened(path: str):
    import shardmill

    return shardmill.load(path)


def numpy(path: str, epochs: str = "1") -> Iterable:
    return opened(path).batches(label="label", impute="zero", epochs=int(epochs), batch_size=BATCH)


def torch(path: str) -> Iterable:
    return opened(path).torch_loader(label="label", impute="zero", batch_size=BATCH)


def tensorflow(path: str) -> Iterable:
    return opened(path).tf_dataset(label="label", impute="zero", batch_size=BATCH)


def decode_csv(path: str) -> Iterable:
    """Parse the raw logs, told their types, and without shuffling."""
    import tensorflow as tf

    def parsed(lines):
        label, *features = tf.io.decode_csv(lines, [[0]] * 14 + [[""]] * 26, "\t", use_quote_delim=False)
        return tuple(features), label

    lines = tf.data.TextLineDataset(sorted(map(str, Path(path).iterdir())))
    return lines.batch(BATCH).map(parsed, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def floor(path: str) -> Iterable:
    """Shuffle raw int32 rows, 16 batches at a time, with no checksum."""
    import numpy as np

    random = np.random.default_rng(0)
    with Path(path).open("rb") as file:
        while len(rows := np.fromfile(file, np.int32, 16 * BATCH * 40).reshape(-1, 40)):
            order = random.permutation(len(rows))
            for start in range(0, len(rows), BATCH):
                batch = rows.take(order[start : start + BATCH], axis=0)
                yield batch[:, 1:], batch[:, 0]


WAYS = {way.__name__: way for way in (numpy, torch, tensorflow, decode_csv, floor)}

if __name__ == "__main__":
    way, *arguments = sys.argv[1:]
    next(iter(WAYS[way](*arguments)))
    first_batch_at, clock, cpu = time.time(), time.perf_counter(), time.process_time()
    rows = sum(len(labels) for _, labels in WAYS[way](*arguments))
    cost = {"rows": rows, "seconds": time.perf_counter() - clock, "cpu_seconds": time.process_time() - cpu}
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) // 1024
    print(json.dumps(cost | {"peak_mib": peak, "first_batch_at": first_batch_at}))

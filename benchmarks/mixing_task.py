"""mixing_task.py DATASET CLASSES: read one epoch, and print how well its batches mix the labels."""

import json
import re
import sys
from pathlib import Path

import numpy as np

import shardmill

BATCH = 6000

if __name__ == "__main__":
    data, classes = shardmill.load(sys.argv[1]), int(sys.argv[2])
    batches = data.batches(
        global_batch_size=BATCH, label="label", defaults={"label": 0}, impute="zero", drop_remainder=True
    )
    mixes = np.array([np.bincount(labels, minlength=classes) / BATCH for _, labels in batches])
    distances = np.abs(mixes - 1 / classes).sum(axis=1) / 2
    peak = int(re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())[1]) // 1024
    found = {"mean": distances.mean(), "worst": distances.max(), "peak_mib": peak}
    print(json.dumps(found | {"dataset_mib": sum(shard.bytes for shard in data.manifest.shards) // 2**20}))

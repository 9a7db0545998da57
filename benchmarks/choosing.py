"""What `where` and `unique` add to a conversion, and the memory that 20 million keys take."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import inputs
from benchmarks.clicks import ROUNDS, converted
from benchmarks.targets import at_most

MEGABYTES, KEYS = 200, 20_000_000
SPECS = {
    "plain": {},
    # Each drops a few rows from every scan, so that nearly all are still written.
    "where": {"where": "f0 > -2.5 AND f1 > -25"},
    "unique": {"unique": ["f3"]},
}


def many_keys(scratch: Path) -> dict:
    """Two uploads in one build. The second repeats a tenth of the first's keys."""
    folder = scratch / "keys"
    for name, keys in (("small", 1000), ("large", KEYS)):
        (folder / name).mkdir(parents=True)
        for day, (start, stop) in enumerate([(0, keys // 2), (keys * 9 // 20, keys)]):
            pyarrow.csv.write_csv(pa.table({"id": np.arange(start, stop)}), folder / name / f"{day}.csv")
    cost = converted({"unique": ["id"]}, folder / "small", folder / "large", scratch)
    assert cost["rows"] == KEYS
    return cost


def run(scratch: Path) -> dict:
    warm_up, source = inputs.make("wide", scratch, 1), inputs.make("wide", scratch, MEGABYTES)
    rounds = [
        {name: converted(inputs.in_rows(spec), warm_up, source, scratch) for name, spec in SPECS.items()}
        for _ in range(ROUNDS)
    ]
    seconds = {name: min(one[name]["cpu_seconds"] for one in rounds) for name in SPECS}
    large = many_keys(scratch)
    return {
        "kept": {name: cost["rows"] / rounds[0]["plain"]["rows"] for name, cost in rounds[0].items()},
        "large": large,
        "targets": [
            at_most(
                "`where` on two columns: CPU time against none", seconds["where"] / seconds["plain"], 1.15
            ),
            at_most("`unique`: CPU time against none", seconds["unique"] / seconds["plain"], 2),
            at_most("20 million keys: GiB", large["peak_mib"] / 1024, 1),
        ],
    }

"""The three benchmark inputs.

wide.csv has 149 floats and a label; criteo.csv a label, 13 integers and 26 hashes, with gaps;
text.csv reviews with quotes and line breaks.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

BATCH = 5000
WORDS = np.array(
    [
        "the",
        "a",
        "good",
        "bad",
        "film",
        "plot",
        "actor,",
        "really",
        '"great"',
        "café",
        "slow\n",
        "ending",
        "10/10",
        "never",
        "again\n\n",
        "1,2,3",
    ]
)
HASHES = [
    np.array([f"{v:08x}" for v in np.random.default_rng(i).integers(0, 2**32, 10 ** (1 + i % 4))])
    for i in range(26)
]


def wide(rng: np.random.Generator, first_row: int) -> pa.Table:
    columns = {f"f{i}": np.round(rng.normal(0, 10 ** (i % 4), BATCH), 4) for i in range(149)}
    return pa.table({**columns, "label": rng.integers(-1, 2, BATCH)})


def criteo(rng: np.random.Generator, first_row: int) -> pa.Table:
    columns = {"label": rng.integers(0, 2, BATCH)}
    for i in range(13):
        columns[f"i{i}"] = pa.array(rng.zipf(1.5, BATCH) % 100_000, mask=rng.random(BATCH) < 0.2)
    for i, hashes in enumerate(HASHES):
        columns[f"c{i}"] = pa.array(hashes[rng.zipf(1.2, BATCH) % len(hashes)], mask=rng.random(BATCH) < 0.1)
    return pa.table(columns)


def text(rng: np.random.Generator, first_row: int) -> pa.Table:
    reviews = [" ".join(WORDS[rng.integers(0, len(WORDS), n)].tolist()) for n in rng.integers(5, 160, BATCH)]
    return pa.table(
        {
            "id": np.arange(first_row, first_row + BATCH),
            "stars": rng.integers(1, 6, BATCH),
            "score": np.round(rng.random(BATCH), 4),
            "review": reviews,
        }
    )


TABLES = {"wide": wide, "criteo": criteo, "text": text}


def make(name: str, folder: Path, megabytes: int = 200) -> Path:
    """The same bytes every time. Past 200 MB the rows repeat. A file that is already there is kept."""
    path = folder / f"{name}-{megabytes}.csv"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    if megabytes > 200:
        header, newline, body = make(name, folder).read_bytes().partition(b"\n")
        with path.with_suffix(".part").open("wb") as file:
            file.writelines([header, newline, *[body] * (megabytes // 200)])
        return path.with_suffix(".part").rename(path)
    rng, rows = np.random.default_rng(7), 0
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if name == "text" else "none"
    )
    with path.with_suffix(".part").open("wb") as file:
        while file.tell() < megabytes * 1e6:
            table = TABLES[name](rng, rows)
            if rows == 0:
                file.write((",".join(table.column_names) + "\n").encode())
            pyarrow.csv.write_csv(table, file, options)
            rows += BATCH
    return path.with_suffix(".part").rename(path)


def in_rows(settings: dict) -> dict:
    """Give a spec the layout that the peers write, unless it names one."""
    return settings | {"output": {"layout": "rows"} | settings.get("output", {})}

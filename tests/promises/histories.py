"""The datasets that release 0.1.0 took through everything, and what can be read from a version."""

import json

from tests.promises.commands import lines, rows_by_split, run

SHARES = {"train": 0.6, "eval": 0.25, "test": 0.15}
HISTORIES = {
    "rows": {"split_by": ["user"]},
    "blocks": {
        "split_by": ["user", "store"],
        "vectors": {"size": ["width", "height"]},
        "output": {"layout": "blocks", "compression": "gzip"},
    },
    "csv": {"output": {"layout": "csv"}},  # its key is the whole row
}
FIRST_COLUMNS = ["id", "user", "store", "price", "width", "height", "at"]
BLOCKED_DAY = 7


def dataset_uri(name):
    return f"gs://datasets/{name}"


def upload_uri(name, day):
    return f"gs://uploads/{name}/day{day}.csv"


def cells(day, rows=30):
    """The text of one day's rows. The column `note` begins on day 3."""
    return [
        {
            "id": str(100 * day + n),
            "user": f"u{(7 * n + day) % 23}",
            "store": str(n % 3),
            "price": "5000.50" if (day, n) == (BLOCKED_DAY, 0) else f"{n}.50",
            "width": "" if n % 7 == 3 else f"{n}.25",
            "height": f"{day}.75",
            "at": f"2026-01-{day:02}T{n % 24:02}:00:00Z",
            **({"note": f"é {n}"} if day >= 3 else {}),
        }
        for n in range(rows)
    ]


def as_csv(rows, tail=""):
    return ("".join(",".join(line) + "\n" for line in [rows[0], *map(dict.values, rows)]) + tail).encode()


def read(name, version, sample=True):
    """All that the commands tell of one version."""
    dataset, chosen = dataset_uri(name), ("--version", version)
    return {
        "manifest": lines("show", dataset, "--json", *chosen)[0],
        "rows": rows_by_split(dataset, *chosen),
        "sample": lines("cat", dataset, "--split", "sample", *chosen) if sample else [],
        "rejects": lines("rejects", dataset, *chosen),
        "statistics": json.loads(run("stats", dataset, "--json", *chosen)),
    }

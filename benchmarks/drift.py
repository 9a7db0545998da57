"""How often drift calls a healthy upload changed, and a broken one alike.

Each column of a generated table is of one kind. Some uploads of it are healthy, and one has a fault in every
column that can have it. All are converted, and compared as the Datasets page compares them.
"""

import calendar
import string
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from shardmill.catalog.folder import Folder
from shardmill.web.history import History
from shardmill.web.uploads import NOTABLE, compared, newest_upload

SIZES = (50, 300, 2000, 20_000)
HISTORIES = ("hbhh", "hhhbh", "hhhhhbhb")
"""The uploads in order, healthy or broken. They are of one day each, from a Wednesday on."""
Make = Callable[[np.random.Generator, int, int], np.ndarray]
"""Makes a column from a generator, its number of rows, and the number of the upload."""


def named(prefix: str, numbers: np.ndarray) -> np.ndarray:
    return np.char.add(prefix, numbers.astype(str))


def mostly(rng: np.random.Generator, share: float, usual: float, others: np.ndarray) -> np.ndarray:
    return np.where(rng.random(len(others)) < share, usual, others)


def at_weekends(day: int) -> bool:
    return day % 7 in (3, 4)


def repeated(rng: np.random.Generator, n: int, times: int, alphabet: str, length: int) -> np.ndarray:
    """Make random words, each on about so many of `n` rows."""
    letters = rng.choice(list(alphabet), (max(n // times, 1), length))
    return rng.choice(["".join(word) for word in letters], n)


# The measures were developed on the first table of each pair, and never adjusted to the second.
NUMBERS: tuple[dict[str, Make], ...] = (
    {
        "normal": lambda rng, n, day: rng.normal(50, 10, n),
        "prices": lambda rng, n, day: rng.lognormal(3, 1, n).round(2),
        "counts": lambda rng, n, day: rng.poisson(4, n),
        "90% zeros": lambda rng, n, day: mostly(rng, 0.9, 0, rng.lognormal(3, 1, n)),
        "99% zeros": lambda rng, n, day: mostly(rng, 0.99, 0, rng.lognormal(3, 1, n)),
        "cents": lambda rng, n, day: rng.lognormal(9, 1, n).astype(int),
        "dearer at weekends": lambda rng, n, day: rng.normal(50 + 12 * at_weekends(day), 10, n),
    },
    {
        "heavy tail": lambda rng, n, day: rng.pareto(1.2, n),
        "two peaks": lambda rng, n, day: rng.normal(rng.choice([5, 40], n), 3),
        "ratings": lambda rng, n, day: rng.choice([1, 2, 3, 4, 5], n, p=[0.1, 0.05, 0.1, 0.25, 0.5]),
        "weekly swing": lambda rng, n, day: rng.gamma(3, 10 + np.sin(day), n),
        "signed, 80% zeros": lambda rng, n, day: mostly(rng, 0.8, 0, rng.standard_t(3, n) * 20),
        "95% minus one": lambda rng, n, day: mostly(rng, 0.95, -1, rng.integers(1, 400, n)),
        "busier at weekends": lambda rng, n, day: rng.poisson(4 + 3 * at_weekends(day), n),
    },
)
TEXTS: tuple[dict[str, Make], ...] = (
    {
        "5 values": lambda rng, n, day: named("v", rng.integers(0, 5, n)),
        "40 values": lambda rng, n, day: named("v", rng.integers(0, 40, n)),
        "Zipf": lambda rng, n, day: named("v", rng.zipf(1.3, n)),
        "regular users": lambda rng, n, day: named("u", rng.integers(0, max(n // 2, 30), n)),
    },
    {
        "one value in 97%": lambda rng, n, day: named("v", mostly(rng, 0.97, 0, rng.integers(1, 9, n))),
        "200 skewed values": lambda rng, n, day: named("v", rng.geometric(0.03, n) % 200),
        "other channels at weekends": lambda rng, n, day: named(
            "v", rng.binomial(3, 0.3 + 0.2 * at_weekends(day), n)
        ),
        "a turning catalogue": lambda rng, n, day: named("v", rng.integers(0, 100, n) + 4 * day),
    },
)
MOVING: tuple[dict[str, Make], ...] = (
    {
        "row id": lambda rng, n, day: np.arange(n) + 10**5 * day,
        "order id of items": lambda rng, n, day: 5000 + n * day // 3 + np.sort(rng.integers(0, n // 3, n)),
        "sparse rising id": lambda rng, n, day: 50 * n * day + np.cumsum(rng.integers(1, 99, n)),
        "timestamp": lambda rng, n, day: (1.7e9 + 86400 * (day + rng.random(n))).astype("datetime64[s]"),
        "Unix time": lambda rng, n, day: 1.7e9 + 86400 * (day + rng.random(n)),
        "date as a number": lambda rng, n, day: np.full(n, 20240101 + day),
        "UUID": lambda rng, n, day: named("x", rng.integers(0, 2**62, n)),
        "session": lambda rng, n, day: named(f"s{day}-", rng.integers(0, n // 5, n)),
        "session in hex": lambda rng, n, day: repeated(rng, n, 25, "0123456789abcdef", 32),
        "weekend flag": lambda rng, n, day: np.full(n, at_weekends(day)),
        "basket, in letters": lambda rng, n, day: repeated(rng, n, 3, string.ascii_uppercase, 8),
        "day number": lambda rng, n, day: np.full(n, day),
    },
    {
        "invoice number": lambda rng, n, day: 10**6 + 3 * n * day + rng.choice(3 * n, n, replace=False),
        "ticket, some late": lambda rng, n, day: 9 * n + n * day + rng.integers(-n // 10, n, n),
        "visit token": lambda rng, n, day: repeated(rng, n, 8, string.ascii_letters + string.digits, 12),
        "day's name": lambda rng, n, day: np.full(n, calendar.day_name[(day + 2) % 7]),
        "export's name": lambda rng, n, day: named("export-", np.full(n, day)),
        "comments": lambda rng, n, day: named("text ", mostly(rng, 0.2, 0, rng.integers(1, 10**9, n))),
    },
)
"""Healthy columns that differ in each upload."""
Break = Callable[[np.random.Generator, np.ndarray], np.ndarray]
OF_NUMBERS: tuple[dict[str, Break], ...] = (
    {"times 100": lambda rng, x: x * 100, "all zero": lambda rng, x: x * 0},
    {
        "a thousandth": lambda rng, x: x / 1000 if x.dtype.kind == "f" else x // 1000,
        "negated": lambda rng, x: -np.abs(x) - 2,
        "40% are -999": lambda rng, x: mostly(rng, 0.4, -999, x),
    },
)
OF_TEXTS: tuple[dict[str, Break], ...] = (
    {"all new": lambda rng, x: np.char.add("new ", x)},
    {
        "upper case": lambda rng, x: np.char.upper(x),
        "30% are n.a.": lambda rng, x: np.where(rng.random(len(x)) < 0.3, "n.a.", x),
    },
)


def columns() -> Iterator[tuple[str, bool, Make, Break | None]]:
    """Give each column's name, whether it is held out, how it is made, and how it is broken."""
    for kinds, faults in ((NUMBERS, OF_NUMBERS), (TEXTS, OF_TEXTS), (MOVING, ({"": None},))):
        for kind_is_new, own in enumerate(kinds):
            for fault_is_new, some in enumerate(faults):
                for kind, make in own.items():
                    for name, fault in some.items():
                        yield f"{kind}: {name}".strip(": "), bool(kind_is_new or fault_is_new), make, fault


def verdicts(home: Path, rows: int, history: str) -> Iterator[tuple[str, bool, bool, bool]]:
    """For each column of each later upload: its name, and whether it is held out, broken and marked."""
    rng, folder = np.random.default_rng([rows, len(history)]), Folder(home / "dataset")
    home.mkdir(parents=True)
    for day, state in enumerate(history):
        table = {}
        for name, _, make, fault in columns():
            values = make(rng, rows, day)
            table[name] = fault(rng, values) if fault and state == "b" else values
        pq.write_table(pa.table(table), home / f"{day}.parquet")
        manifest = shardmill.convert(
            home / f"{day}.parquet", folder.uri, {"splits": {"train": 1}}, 1
        ).manifest
        comparison = compared(folder, newest_upload(History(folder, manifest), manifest))
        for name, held_out, _, fault in columns() if comparison else ():
            yield name, held_out, bool(fault and state == "b"), comparison.columns[name].distance > NOTABLE


def run(scratch: Path, sizes: tuple[int, ...] = SIZES) -> dict:
    """Count errors as `[wrong, all]`, by the size of the uploads and by whether the kinds are held out."""
    errors, wrong = defaultdict(lambda: {"false_alarms": [0, 0], "misses": [0, 0]}), defaultdict(list)
    for rows in sizes:
        for history in HISTORIES:
            for name, held_out, broken, marked in verdicts(
                scratch / f"drift/{rows}-{history}", rows, history
            ):
                counts = errors[rows, held_out]["misses" if broken else "false_alarms"]
                counts[0] += broken != marked
                counts[1] += 1
                if broken != marked:
                    wrong[f"{'missed' if broken else 'marked'} {name}"].append(rows)
    return {"rates": [{"rows": r, "held_out": h, **own} for (r, h), own in errors.items()], "wrong": wrong}

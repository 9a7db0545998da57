"""Events, and their history as plain Python works it out from the definition."""

import math
import random
from datetime import UTC, datetime, timedelta

import numpy as np

import shardmill

START = datetime(2026, 1, 1, tzinfo=UTC)
COLUMNS = ("id", "at", "seq", "user", "shop", "item", "amount", "n")
TYPES = {
    "at": "timestamp",
    **dict.fromkeys(("seq", "user", "n"), "int64"),
    **dict.fromkeys(("shop", "item"), "string"),
    "amount": "float64",
}
DECLARED = {name: {"type": type_} for name, type_ in TYPES.items()}


def events(seed, count, first=0, last=60, gaps=0.08):
    """Rows with few keys, many ties and some gaps. `at` counts seconds."""
    rng = random.Random(seed)

    def row(number):
        values = {
            "at": rng.randint(first, last),
            "seq": rng.randrange(3),
            "user": int(4 * rng.random() ** 2),
            "shop": rng.choice(["north", "south", "a long name, with a comma"]),
            "item": f"item {rng.randrange(9)}",
            "amount": rng.choice([0.1, 1e16, -1e16, 1e-9, 7.0, rng.uniform(-50, 50), rng.uniform(0, 1)]),
            "n": rng.randrange(-5, 100),
        }
        return {"id": seed * 10_000 + number} | {
            k: None if rng.random() < gaps else v for k, v in values.items()
        }

    return [row(number) for number in range(count)]


def raw(rows):
    """As a server gets them."""
    return [row | {"at": None if row["at"] is None else START + timedelta(seconds=row["at"])} for row in rows]


def text(rows):
    def cell(value):
        return "" if value is None else f'"{value}"' if isinstance(value, str) else str(value)

    names = list(rows[0]) if rows else COLUMNS
    return "".join(",".join(map(cell, line)) + "\n" for line in [names, *(row.values() for row in raw(rows))])


def _place(row, names):
    return [(row[name] is None, row[name]) for name in names]


def window(row, rows, order_by, rule, rules):
    """The rows of a row's history, oldest first."""
    by, time, delay = rule["by"], order_by[0], rule.get("delay", 0)
    if None in (row[name] for name in (*by, time)):
        return []
    end = row[time] - delay
    found = [
        one
        for one in rows
        if all(one[name] == row[name] for name in by) and one[time] is not None
        if _place(one, order_by) < _place(row, order_by)
        and end - rule.get("over", math.inf) < one[time] <= end
    ]
    values = [
        other["of"]
        for _, other in sorted(rules.items())
        if (other["by"], other.get("delay", 0)) == (by, delay) and "of" in other
        if "last" in other or other["agg"] in ("last", "list")
    ]
    return sorted(found, key=lambda one: _place(one, [*order_by, *values]))[-rule.get("last", len(found)) :]


def result(rule, rows):
    agg, cells = rule["agg"], [row[rule.get("of", "id")] for row in rows]
    values = [cell for cell in cells if cell is not None]
    kind = TYPES.get(rule.get("of"))
    total = math.fsum if kind == "float64" else sum
    if agg == "count":
        return len(values)
    if agg == "sum":
        return total(values)
    if agg == "last":
        return cells[-1] if cells else None
    if agg == "list":
        gap = {"string": "", "float64": None}
        return ([gap[kind] if cell is None else cell for cell in cells] if kind in gap else values) or None
    if agg == "mean" and values:
        return (
            total(values) / len(values) if kind == "float64" else float(np.float32(sum(values) / len(values)))
        )
    return {"min": min, "max": max}[agg](values) if values else None


def expected(rows, order_by, rules, of=None):
    """By id: the results of the rows, or of some others after them."""
    return {
        row["id"]: {
            name: result(rule, window(row, rows, order_by, rule, rules)) for name, rule in rules.items()
        }
        for row in (rows if of is None else of)
    }


def stored(uri, names, version=None):
    """By id: some columns of a version."""
    rows = shardmill.load(uri, version).to_arrow(columns=["id", *names]).to_pylist()
    for row in rows:  # a gap in a list of floats is NaN, which equals nothing
        row |= {k: [None if one != one else one for one in v] for k, v in row.items() if isinstance(v, list)}
    by_id = {row.pop("id"): row for row in rows}
    assert len(by_id) == len(rows)
    return by_id

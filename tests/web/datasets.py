"""Datasets in the states that the page must show."""

from datetime import UTC, datetime

import pytest

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, GateError
from tests.stats.uploads import Uploads

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT = "<script>alert(2)<script>"


def trips(home):
    """Two versions, a reject, a refused file and a blocked build, with markup wherever a user's text goes."""
    uploads, header = Uploads(home), f"fare,{SCRIPT},tip\n"
    gates = [{"column": "fare", "max": 100}, {"column": SCRIPT, "allowed": ["cash"], "action": "warn"}]
    settings = {"gates": gates, "bad_rows": {"max": 1}}
    uploads.convert({"may": header + "".join(f"{n}.5,cash,{n % 3 or ''}\n" for n in range(30))}, **settings)
    uploads.convert({MARKUP: header + f"70.5,{MARKUP},1\n" * 30 + f"1,2,3,{MARKUP}\n"}, **settings)
    with pytest.raises(DataError):
        uploads.convert({"other": f"fare,{MARKUP}\n1,a\n"}, **settings)
    with pytest.raises(GateError):
        uploads.convert({"july": header + "999.5,cash,1\n"}, **settings)
    return uploads


def orders(home):
    """Ids, a lookup, history, drops and a reject. The last upload is late, and has a new table."""
    uploads, shops = Uploads(home), home / "shops.csv"
    settings = {
        "columns": {
            "buyer": {"vocabulary": {"name": "people", "min_count": 2}},
            "seller": {"vocabulary": {"name": "people"}},
            "shop": {"hash": 1000},
            "price": {"type": "float32", "if_missing": "drop"},
        },
        "lookups": {"shop": {"source": str(shops), "key": ["shop"]}},
        "where": "price < 100",
        "unique": ["id"],
        "order_by": ["time"],
        "history": {"spent": {"by": "buyer", "agg": "sum", "of": "price", "over": "36h"}},
        "bad_rows": {"max": 1},
    }

    def day(number, *more):
        rows = [f"{number}{n},2026-03-0{number}T0{n}:00:00,{MARKUP},ann,s{n % 3},{n}.5" for n in range(6)]
        return {f"day{number}": "\n".join(["id,time,buyer,seller,shop,price", *more, *rows, ""])}

    shops.write_text("shop,city\ns0,Oslo\ns1,Rome\n")
    uploads.convert(day(1, "1,2026-03-01T09:00:00,once,ann,s0,1.5"), **settings)
    odd = ("ann,ann,s0,250", "ann,ann,s0,", "ann,ann,s0,free")
    more = [f"{n},2026-03-03T09:00:00,{end}" for n, end in enumerate(odd, 2)]
    uploads.convert(day(3, *more, "10,2026-03-03T09:00:00,bob,ann,s0,7.5"), **settings)
    shops.write_text("shop,city\ns0,Oslo\ns1,Rome\ns2,Bern\n")
    uploads.convert(day(2), **settings)
    uploads.settings = settings
    return uploads


def wide_and_old(home, columns=1000, count=1000):
    """The later versions are copies of the first: converting a thousand times would take too long."""
    uploads = Uploads(home)
    first = uploads.convert({"a": {f"c{n}": [n, n + 1, n + 5] for n in range(columns)}})
    folder = Folder(uploads.uri)
    for number in range(2, count + 1):
        expired = number < count - 24
        copy = (
            versions.TOMBSTONE if expired else first.but(version=number, created_at=datetime.now(UTC)).dump()
        )
        (home / "dataset" / versions.version_path(number)).write_bytes(copy)
    versions.mend_latest(folder, versions.latest(folder))
    return uploads

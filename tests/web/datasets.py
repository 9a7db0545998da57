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

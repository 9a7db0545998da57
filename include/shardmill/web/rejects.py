"""Rejected rows by file: counted by reason, in order of line, and a page at a time."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from shardmill.catalog.folder import Folder
from shardmill.catalog.rejects import RejectedRow, read_rejects
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source

MOST_REJECTS = 100_000
# In the overview, and for one chosen file: how many rows are shown, and the most that are read.
_OVERVIEW, _CHOSEN = (5, 2_000), (50, MOST_REJECTS)
_FILES_OPEN = 5

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_VALUE = re.compile(rf"^(column {_QUOTED}: ){_QUOTED}")
_DETAIL = re.compile(r"( \([\d,]+, not [\d,]+\)|, in a record of |(?<= fails)\W).*", re.DOTALL)


@dataclass(frozen=True)
class FileRejects:
    source: Source
    read: int
    """How many of its rejects the counts and the pages cover."""
    reasons: list[tuple[str, int]]
    """The commonest first."""
    rows: list[RejectedRow]
    pages: int


def rejects_by_file(
    folder: Folder, manifest: Manifest, sources: Sequence[Source], chosen: str | None, page: int
) -> list[FileRejects]:
    """Read a few rejects of each of the first sources, or one page of those of the source with this key."""
    own = [source for source in sources if source.key == chosen]
    (shown, most), start = _CHOSEN if own else _OVERVIEW, page - 1 if own else 0
    found = []
    for source in own or sources[:_FILES_OPEN]:
        rows = sorted(islice(read_rejects(folder, manifest.but(sources=(source,))), most))
        reasons = Counter(_cause(row.reason) for row in rows).most_common()
        on_page = rows[start * shown : (start + 1) * shown]
        found.append(FileRejects(source, len(rows), reasons, on_page, math.ceil(len(rows) / shown)))
    return found


def _cause(reason: str) -> str:
    """Leave out of a reason what differs from row to row."""
    return _DETAIL.sub("", _VALUE.sub(r"\1a value", reason))

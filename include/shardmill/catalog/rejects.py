"""Reading the rows that were set aside."""

from collections.abc import Iterator
from typing import NamedTuple

from shardmill.catalog.folder import Folder
from shardmill.format.manifest import Manifest
from shardmill.format.receipts import Reject, RejectIndex


class RejectedRow(NamedTuple):
    source: str
    offset: int
    line: int
    reason: str
    text: str


def read_rejects(folder: Folder, manifest: Manifest) -> Iterator[RejectedRow]:
    """Read a version's bad rows, by source and unit, and in order within a unit."""
    for source in manifest.read_sources():
        if source.rejects is None:
            continue
        index = folder.read_document(source.rejects, RejectIndex)
        for file in index.files:
            for line in folder.read_file(file).splitlines():
                reject = Reject.parse(line, folder / file.path)
                number = index.first_lines[reject.span] + reject.line
                yield RejectedRow(source.uri, reject.offset, number, reject.reason, reject.text)

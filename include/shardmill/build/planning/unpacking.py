"""Choosing the packed sources that are unpacked once, so that many workers can share them."""

from collections.abc import Sequence

from shardmill.build.planning.survey import FEW_SHARDS, Survey
from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import Folder
from shardmill.documents import Document, File, digest
from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Packing, Unpacked
from shardmill.sources.packing import copies
from shardmill.spec.spec import Output

_MANY_FILES = 8
"""Among more large files than these, each gets a worker. The planner could unpack only a few at a time."""


class _Index(Document):
    """Says that a copy is whole."""

    unpacked: Unpacked
    checksums: tuple[int, ...]


def large_streams(surveys: Sequence[Survey], output: Output) -> list[Survey]:
    return [one for one in surveys if one.table.stream and one.shards(output) > FEW_SHARDS]


def worth_unpacking(large: Sequence[Survey]) -> list[Survey]:
    """Pick the files that would keep one worker busy long after the others are done."""
    total = sum(one.text_size for one in large)
    return [one for one in large if one.text_size * _MANY_FILES > total]


def unpack(folder: Folder, table: SourceTable) -> Packing:
    """Make a source's copy, or find the one that a stopped build left. Gives the packing that names it."""
    packing = table.packing
    assert packing
    path = f"unpacked/{table.file.id}-{digest(packing.but(limit=None).dump())}"
    index = folder.find(f"{path}.json", _Index)
    if not (index and index.unpacked.uri == folder / path and all_whole(folder, _pieces(path, index))):
        try:
            unpacked, checksums = copies.write(table.file, packing, folder / path)
        except DataError:  # no build will ever name these pieces
            list(folder.overlapped(folder.delete, folder.list(path)))
            raise
        index = _Index(unpacked=unpacked, checksums=tuple(checksums))
        folder.put(f"{path}.json", index)
    return packing.but(unpacked=index.unpacked, limit=None)


def _pieces(path: str, index: _Index) -> list[File]:
    sizes = (
        min(copies.PIECE_SIZE, index.unpacked.bytes - at)
        for at in range(0, index.unpacked.bytes, copies.PIECE_SIZE)
    )
    return [
        File(path=copies.piece_uri(path, number), bytes=size, crc32c=crc32c)
        for number, (size, crc32c) in enumerate(zip(sizes, index.checksums, strict=True))
    ]

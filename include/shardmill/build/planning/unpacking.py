"""Unpacks a large packed source into its dataset's folder, so that many workers can share it."""

from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import Folder
from shardmill.documents import Document, File, digest
from shardmill.errors import DataError
from shardmill.format.cuts import SourceTable
from shardmill.format.sources import Packing, Unpacked
from shardmill.sources.packing import copies


class _Index(Document):
    """Says that a copy is whole."""

    unpacked: Unpacked
    checksums: tuple[int, ...]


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

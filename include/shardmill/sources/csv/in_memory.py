"""Reading CSV text that is already in memory, as a server gets it."""

from shardmill.documents.plans import Recipe, SourceTable
from shardmill.documents.sources import Dialect
from shardmill.sources.csv.detect.header import unique_names
from shardmill.sources.csv.kernels.scanner import WIDTH, Scanner, Syntax
from shardmill.sources.csv.reader import RecordReader
from shardmill.sources.packing.streams import scanned_encoding
from shardmill.sources.records import Records
from shardmill.table.rows import text_at

__all__ = ["TextReader", "first_line", "unique_names"]


def first_line(data: bytes, dialect: Dialect) -> tuple[list[str], int]:
    """Give the cells of the first record, and where it ends."""
    first = Scanner(data, Syntax.of(dialect, 0), final=True).next(most=1)
    width = int(first.records[0, WIDTH]) if len(first.records) else 0
    scan = Scanner(data, Syntax.of(dialect, width), final=True).next(most=1)
    cells = (text_at(scan.text, cell) for cell in scan.cells.ravel().tolist())
    return [cell.decode(scanned_encoding(dialect.encoding), "replace").strip() for cell in cells], scan.stop


class TextReader:
    """Reads any number of texts that have one table's columns."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None:
        self._reader = RecordReader(table, recipe)

    def read(self, data: bytes, start: int) -> Records:
        """Read all the records from `start` on."""
        most = data.count(b"\n") + data.count(b"\r") + 1
        return self._reader.read(Scanner(data, self._reader.syntax, final=True, start=start).next(most=most))

"""Where scanned records stand in their CSV file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardmill.format.cuts import SourceTable
from shardmill.sources.csv import bad_records
from shardmill.sources.csv.encodings import shown
from shardmill.sources.csv.scanner import BREAKS, LINE, START, Scan
from shardmill.sources.records import Explanation


@dataclass(frozen=True)
class CsvOrigin:
    scan: Scan
    table: SourceTable

    @property
    def size(self) -> int:
        return self.scan.stop - self.scan.start

    @property
    def line_count(self) -> int:
        return self.scan.lines

    @property
    def multiline_count(self) -> int:
        return 0 if self.scan.is_one_record_a_line else int(np.count_nonzero(self.scan.records[:, BREAKS]))

    def offsets(self) -> NDArray[np.int64]:
        return self.scan.records[:, START] - self.scan.start

    def place(self, record: int) -> tuple[int, int]:
        start, line = self.scan.records[record, [START, LINE]].tolist()
        return start - self.scan.start, line

    def text(self, record: int) -> str:
        return shown(self.scan.raw(record), self.table)

    def explain(self, record: int, fault: int) -> Explanation:
        return bad_records.explain(self.table, self.scan, record, fault)

    def advice(self, record: int, fault: int) -> str:
        return bad_records.advice(self.table, self.scan, record, fault)

    def warning(self) -> str:
        return bad_records.kept_sequences(self.table, self.scan) if self.table.may_have_sequences else ""

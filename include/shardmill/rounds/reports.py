"""Reading the workers' reports one at a time, and adopting the work of an earlier run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.builds import Build
from shardmill.catalog.damage import all_whole
from shardmill.catalog.folder import Folder
from shardmill.documents import File
from shardmill.errors import FormatError, ProofError
from shardmill.format.cuts import SourceTable
from shardmill.format.receipts import (
    Findings,
    PooledStatistics,
    Receipt,
    Report,
    ShareReport,
    TaskReport,
    UnitOutput,
)
from shardmill.sources.chain import SpanChain, packed
from shardmill.sources.merging import FindingsMerger

Work = TypeVar("Work", bound=Receipt | Report | ShareReport)


@dataclass
class Reported:
    """What the reports say of one source."""

    reports: list[str] = field(default_factory=list)
    units: list["ReportedUnit"] = field(default_factory=list)
    evidence: FindingsMerger = field(default_factory=FindingsMerger)
    statistics: list[File | None] = field(default_factory=list)
    """One for each of `reports`."""
    pool: PooledStatistics | None = None
    """A pool that holds its statistics. Only the first source of each pool has it here."""

    def chain(self, table: SourceTable) -> SpanChain:
        return SpanChain.of(table, (unit.spans for unit in self.units))


@dataclass(frozen=True, slots=True)
class ReportedUnit:
    report: str
    spans: NDArray[np.void]
    output: UnitOutput
    """Without its spans and findings, which would take gigabytes as objects."""
    dropped: int


def task_reports(build: Build, names: Sequence[str]) -> Iterator[tuple[str, TaskReport]]:
    return ((name, task) for name, report in reports_named(build, names, Report) for task in report.tasks)


def unit_outputs(
    build: Build, names: Sequence[str], sources: Iterable[str]
) -> Iterator[tuple[str, UnitOutput]]:
    """Give what these reports say of each unit of some sources, after the id of its source."""
    wanted, tasks = set(sources), (task for _, task in task_reports(build, names))
    return ((task.source, output) for task in tasks if task.source in wanted for output in task.outputs)


def reports_named(build: Build, names: Sequence[str], kind: type[Work]) -> Iterator[tuple[str, Work]]:
    """Read some workers' reports. Raises if one is missing."""
    paths = list(map(build.report_path, names))
    for name, path, report in zip(names, paths, build.folder.find_each(paths, kind), strict=True):
        if report is None:
            raise ProofError(f"A worker has not finished: {build.folder / path} is missing.")
        yield name, report


def gather(build: Build, names: Sequence[str]) -> defaultdict[str, Reported]:
    """Read the reports with these names, and merge them by source id."""
    sources, nothing = defaultdict[str, Reported](Reported), Findings()
    for name, report in reports_named(build, names, Report):
        if report.pool:
            sources[report.pool.sources[0]].pool = report.pool
        for task in report.tasks:
            source = sources[task.source]
            source.reports.append(name)
            source.statistics.append(task.statistics)
            for output in task.outputs:
                source.evidence.add(output.findings)
                source.units.append(
                    ReportedUnit(
                        name,
                        packed(output.spans),
                        output.but(spans=(), findings=nothing),
                        sum(output.findings.dropped.values()),
                    )
                )
    return sources


def adopted(folder: Folder, path: str, kind: type[Work]) -> Work | None:
    """Find a receipt or a report. One that cannot be trusted is deleted, so that its work is done again."""
    try:
        work = folder.find(path, kind)
        if work is None or all_whole(folder, list(work.files())):
            return work
    except FormatError:
        pass
    folder.delete(path)
    return None

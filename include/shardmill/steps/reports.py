"""Reading the workers' reports, one at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from shardmill.catalog.builds import Build
from shardmill.errors import ProofError
from shardmill.formats.build import Table
from shardmill.formats.receipts import Findings, Report, TaskReport, UnitOutput
from shardmill.steps.chain import Chain, packed
from shardmill.steps.evidence import Evidence


@dataclass
class Reported:
    """What the reports say of one source."""

    reports: list[str] = field(default_factory=list)
    units: list["ReportedUnit"] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)

    def chain(self, table: Table) -> Chain:
        return Chain.of(table, (unit.spans for unit in self.units))


@dataclass(frozen=True, slots=True)
class ReportedUnit:
    report: str
    spans: NDArray[np.void]
    output: UnitOutput
    """Without its spans and findings, which would take gigabytes as objects."""


def task_reports(build: Build, names: Sequence[str]) -> Iterator[tuple[str, TaskReport]]:
    for name, report in zip(
        names, build.folder.find_each(map(build.report_path, names), Report), strict=True
    ):
        if report is None:
            raise ProofError(
                f"A worker has not finished: {build.folder / build.report_path(name)} is missing."
            )
        for task in report.tasks:
            yield name, task


def gather(build: Build, names: Sequence[str]) -> defaultdict[str, Reported]:
    """By source id."""
    sources, nothing = defaultdict[str, Reported](Reported), Findings()
    for name, task in task_reports(build, names):
        source = sources[task.source]
        source.reports.append(name)
        for output in task.outputs:
            source.evidence.add(output.findings)
            source.units.append(
                ReportedUnit(name, packed(output.spans), output.but(spans=(), findings=nothing))
            )
    return sources

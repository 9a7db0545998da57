"""Reconcile: prove every range's start, or find the true one.

The first range's start is known. If each span starts where the one before stopped, all are proven.
Where one does not, that range is scanned from its proven start, and the walk goes on from its true end.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.build.converting.spans import SpanConverter
from shardmill.catalog.builds import Build
from shardmill.errors import ProofError
from shardmill.format.cuts import Cut, Starts
from shardmill.format.parts import Rescan
from shardmill.format.receipts import UNFINISHED, Correction, Findings, Receipt, Span
from shardmill.format.recipe import Recipe
from shardmill.rounds.parts import Advance, deal, store_round
from shardmill.rounds.reports import gather, task_reports
from shardmill.sources.chain import SpanChain
from shardmill.sources.merging import FindingsMerger
from shardmill.transforms.pipeline import Transforms

FEW_RANGES = 8
"""More rescans than this are left to workers, since this step runs inside Airflow."""


def reconcile(build: Build) -> None:
    plan = build.plan
    reported = gather(build, [part.digest() for part in deal(plan, plan.recipe)])
    allowance, left = FEW_RANGES, []
    for cut in plan.cuts:
        source = reported[cut.table.file.id]
        chain = source.chain(cut.table)
        if cut.table.stream or not chain.first_break():
            continue
        walk = _Walk(cut, plan.recipe, chain)
        if walk.finish(allowance):
            walk.store(build, source.reports)
        else:
            left.append((cut, tuple(source.reports)))
        allowance -= len(walk.rescanned)
    shares = [left[worker :: plan.workers] for worker in range(min(plan.workers, len(left)))]
    parts = [Rescan(recipe=plan.recipe, sources=tuple(share)) for share in shares]
    sizes = [sum(cut.table.file.bytes for cut, _ in share) for share in shares]
    store_round(build, "rescan", parts, sizes, len(left))


def rescan(build: Build, part_path: str, advance: Advance) -> None:
    """Do one worker's part of the rescan round."""
    part = build.folder.get(part_path, Rescan)
    for cut, reports in part.sources:
        if not build.folder.store.stat(build.folder / build.correction_path(cut.table.file.id)):
            walk = _Walk(cut, part.recipe, gather(build, reports)[cut.table.file.id].chain(cut.table))
            walk.finish(cut.ranges)
            walk.store(build, reports)
        advance(1, cut.table.file.bytes)


class _Walk:
    def __init__(self, cut: Cut, recipe: Recipe, guessed: SpanChain) -> None:
        self._cut = cut
        self._spans = SpanConverter(cut, recipe, Transforms(cut.table, recipe))
        self._starts, self._stops = guessed.spans["start"].copy(), guessed.spans["stop"].copy()
        self._right = np.zeros(len(self._starts), bool)
        self._evidence = FindingsMerger()
        self.rescanned: list[Span] = []

    def finish(self, allowance: int) -> bool:
        """Prove every start, rescanning where needed. False if that takes more rescans than allowed."""
        starts, stops = self._starts, self._stops
        run_ends = np.flatnonzero(stops != np.append(starts[1:], UNFINISHED - 1))
        cursor = self._cut.table.begin
        while cursor < self._cut.table.end:
            first = int(np.searchsorted(starts, cursor))
            if first < len(starts) and starts[first] == cursor:
                last = int(run_ends[np.searchsorted(run_ends, first)])
                self._right[first : last + 1] = True
                start, cursor = int(starts[last]), int(stops[last])
            elif len(self.rescanned) < allowance:
                start, cursor = cursor, self._rescan(cursor)
            else:
                return False
            if cursor == UNFINISHED:  # the source is refused, whatever comes after
                self._right[starts > start] = True
                break
        return True

    def store(self, build: Build, reports: Sequence[str]) -> None:
        cut, wrong = self._cut, set(self._starts[~self._right].tolist())
        starts: Starts = {cut.range_at(start): None for start in sorted(wrong)}
        starts |= {cut.range_at(span.start): span.start for span in self.rescanned}
        for findings in self._trusted(build, reports, wrong):
            self._evidence.add(findings)
        correction = Correction(
            starts=starts, spans=tuple(self.rescanned), findings=self._evidence.findings()
        )
        build.folder.create(build.correction_path(cut.table.file.id), correction)

    def _rescan(self, start: int) -> int:
        index = self._cut.range_at(start)
        fetched = self._spans.fetch(index, {index: start})
        result = fetched and self._spans.convert(fetched)
        assert result, "a range with a proven start has a span"
        self.rescanned.append(result[0])
        self._evidence.add(result[1])
        return result[0].stop

    def _trusted(self, build: Build, reports: Sequence[str], wrong: set[int]) -> Iterator[Findings]:
        """Give the findings of all the spans whose guessed starts were right."""
        tasks = (task for _, task in task_reports(build, reports) if task.source == self._cut.table.file.id)
        for output in (output for task in tasks for output in task.outputs):
            if wrong.isdisjoint(span.start for span in output.spans):
                yield output.findings
                continue
            receipt = build.folder.find(output.receipt, Receipt)
            if receipt is None:
                for name in reports:
                    build.folder.delete(build.report_path(name))
                raise ProofError(
                    f"The receipt {output.receipt} is missing. Run again to convert its unit again."
                )
            spans = zip(receipt.output.spans, receipt.findings, strict=True)
            yield from (findings for span, findings in spans if span.start not in wrong)

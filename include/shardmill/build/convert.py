"""Convert: one worker's part into shards, receipts and a report."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from itertools import islice

from shardmill.build.converting.parsed import ParsedWriter, parsed_records
from shardmill.build.converting.spans import SpanConverter
from shardmill.build.converting.uploader import Uploader
from shardmill.build.converting.writer import UnitWriter, Workbench
from shardmill.catalog.builds import Build
from shardmill.catalog.damage import all_whole
from shardmill.catalog.source_statistics import PartStatistics, of_shards
from shardmill.documents import digest
from shardmill.errors import DataError, FormatError
from shardmill.format.parts import PROTOCOL, Part, Task
from shardmill.format.receipts import Findings, Receipt, Report, Span, TaskReport, UnitOutput
from shardmill.rounds.parts import Advance
from shardmill.rounds.reports import adopted
from shardmill.schema.findings import FindingsCollector
from shardmill.sources.merging import FindingsMerger
from shardmill.sources.pinned import metered
from shardmill.sources.records import Records
from shardmill.stats.merge import Merger
from shardmill.storage import overlapped, store_for
from shardmill.transforms.pipeline import Transforms

_ADOPTED_AT_ONCE = 8
"""Checking a receipt may mean reading its shards, with 64 MiB in flight."""


def work(build: Build, part_path: str, advance: Advance) -> None:
    """Do one worker's part of any round that reads the sources."""
    convert(build, build.folder.get(part_path, Part), advance)


def convert(build: Build, part: Part, advance: Advance) -> None:
    folder, path = build.folder, build.report_path(part.digest())
    if adopted(folder, path, Report):
        advance(sum(len(task.units) for task in part.tasks), part.bytes)
        return
    statistics, recipe_key = PartStatistics(folder, part), part.recipe.key()
    with Uploader(folder.store.parallel_requests) as uploader:
        bench = Workbench(folder, part.recipe, uploader)
        reports = tuple(
            _Conversion(bench, part, task, advance, statistics).run(recipe_key) for task in part.tasks
        )
    folder.create(path, Report(tasks=reports, pool=statistics.finish()))


class _Progress:
    """Reports the bytes of one unit, and never more than all of them."""

    def __init__(self, advance: Advance, size: int) -> None:
        self._advance, self._left = advance, size

    def count(self, size: int) -> None:
        done = min(size, self._left)
        self._left -= done
        self._advance(0, done)

    def finish(self) -> None:
        self._advance(1, self._left)


class _Conversion:
    """The units of one task."""

    def __init__(
        self, bench: Workbench, part: Part, task: Task, advance: Advance, of_part: PartStatistics
    ) -> None:
        self._bench, self._task, self._max_rejects, self._advance = bench, task, part.max_rejects, advance
        self._transforms = Transforms(
            task.cut.table, bench.recipe, bench.vocabularies, bench.keys, bench.events
        )
        self._spans = SpanConverter(task.cut, bench.recipe, self._transforms)
        self._first_paths = (
            _receipt_paths(task.but(duplicates={}, results={}), part.first_pass) if part.first_pass else {}
        )
        """In a later pass: where the first has its receipts."""
        self._of_part, self._statistics, self._gave_up = of_part, Merger(), False
        self._is_deferred = task.cut.table.file.id in of_part.deferred

    def run(self, recipe_key: str) -> TaskReport:
        """Adopt the units that are done, convert the others, and hand on the statistics of them all."""
        bench, cut, paths = self._bench, self._task.cut, _receipt_paths(self._task, recipe_key)
        earlier = self._adopt(paths)
        waiting = {unit: path for unit, path in paths.items() if unit not in earlier}
        outputs = (*earlier.values(), *(receipt.output for receipt in self._receipts(waiting)))
        report = TaskReport(source=cut.table.file.id, outputs=outputs)
        # A source that gave up is refused, or else converted again.
        if not bench.recipe.statistics or bench.recipe.counting or self._gave_up:
            return report
        if self._is_deferred:
            self._of_part.defer(report.source, (shard for output in outputs for shard in output.shards))
            return report
        shards = [shard for output in earlier.values() for shard in output.shards]
        for some in of_shards(bench.folder, bench.recipe, shards, {report.source}):
            self._statistics.add(some)
        size = sum(shard.bytes for output in outputs for shard in output.shards)
        file = self._of_part.add(
            report.source, self._statistics.result(), size, whole=len(outputs) == cut.units
        )
        return report.but(statistics=file)

    def _adopt(self, paths: dict[int, str]) -> dict[int, UnitOutput]:
        folder, outputs = self._bench.folder, {}
        for receipt in folder.overlapped(
            lambda p: adopted(folder, f"{p}.json", Receipt), paths.values(), most=_ADOPTED_AT_ONCE
        ):
            if receipt:
                self._advance(1, self._task.cut.unit_bytes())
                outputs[receipt.output.unit] = receipt.output
        return outputs

    def _receipts(self, paths: dict[int, str]) -> Iterator[Receipt]:
        cut, waiting = self._task.cut, list(paths)
        read_ahead = self._fetches(() if self._first_paths else waiting)
        writing: deque[Future[Receipt]] = deque()
        for unit in waiting:
            progress = _Progress(self._advance, cut.unit_bytes())
            if self._first_paths:
                receipt = self._resume(unit, paths[unit], progress)
                receipt = receipt or self._convert(unit, paths[unit], self._fetches([unit]), progress)
            else:
                fetches = islice(read_ahead, len(cut.ranges_of(unit)))
                receipt = self._convert(unit, paths[unit], fetches, progress)
            progress.finish()
            writing.append(self._bench.uploader.then(partial(self._store, receipt)))
            while writing and (writing[0].done() or unit == waiting[-1]):
                yield writing.popleft().result()

    def _fetches(self, units: Iterable[int]) -> Iterator[object]:
        cut, starts = self._task.cut, self._task.starts
        ranges = (index for unit in units for index in cut.ranges_of(unit))
        at_once = store_for(cut.table.file.uri).parallel_requests
        return overlapped(lambda index: self._spans.fetch(index, starts), ranges, at_once)

    def _begin(self, unit: int) -> UnitWriter:
        source = self._task.cut.table.file.id
        self._bench.vocabularies.begin_unit(source)
        self._bench.keys.begin_unit(source, self._task.duplicates.get(unit, ()))
        self._bench.events.begin_unit(source, self._task.results.get(unit, ()))
        return UnitWriter(self._bench, self._task.cut, unit, summarises=not self._is_deferred)

    def _convert(self, unit: int, path: str, fetches: Iterator[object], progress: _Progress) -> Receipt:
        """Do a unit from its source."""
        bench, table = self._bench, self._task.cut.table
        writer, keeper, results, rejects = self._begin(unit), None, [], 0
        if bench.recipe.counting and path == self._first_paths.get(unit, path):
            keeper = ParsedWriter(bench, table.file.id)

        def hopeless(more: int) -> bool:
            return self._max_rejects is not None and rejects + more > self._max_rejects

        def write(records: Records, collector: FindingsCollector) -> None:
            if not hopeless(collector.rejects):
                writer.add_rejects(records, collector)
                if not bench.recipe.counting:
                    writer.add(records)
            progress.count(0 if table.stream else records.origin.size)

        # A stream's records are measured unpacked, so its progress is in the stored bytes that are read.
        with metered(progress.count) if table.stream else nullcontext():
            for fetched in filter(None, fetches):
                if result := self._spans.convert(fetched, write, keeper):
                    results.append(result)
                    rejects += result[0].rejects
        findings = FindingsMerger(findings for _, findings in results).findings()
        # A unit that gave up has a receipt under another name, which a larger budget will not find.
        if hopeless(0) or findings.fatal:
            self._gave_up, path = True, f"{path}-stopped{self._max_rejects}"
        else:
            writer.finish()
        output = self._end(unit, path, writer, tuple(span for span, _ in results), findings)
        output = output.but(parsed=keeper.finish()) if keeper else output
        return Receipt(output=output, findings=tuple(one for _, one in results))

    def _resume(self, unit: int, path: str, progress: _Progress) -> Receipt | None:
        """Do a unit from what the first pass kept. None if that is not whole, or cannot explain a bad row."""
        bench, coder = self._bench, self._bench.vocabularies.kept
        receipt = bench.folder.find(f"{self._first_paths[unit]}.json", Receipt)
        first = receipt.output if receipt else None
        if not (first and first.parsed and all_whole(bench.folder, first.rejects)):
            return None
        writer, dropped = self._begin(unit), Counter(first.parsed.dropped)
        first_dropped = dict(first.parsed.first_dropped)
        left = sum(span.records for span in first.spans) - first.written_rejects - dropped.total()
        try:
            for kept in parsed_records(bench.folder, first.parsed.files, coder):
                for records in self._transforms.resume(kept, coder):
                    if records.rejected.any():
                        return None
                    if not bench.recipe.counting:
                        writer.add(records)
                    dropped += records.dropped
                    first_dropped |= records.first_dropped(dropped.keys() - first_dropped)
                    left -= len(records.rows)
                progress.count(kept.origin.size)
        except (DataError, FormatError):  # if the kept rows are not to blame, the source will fail alike
            return None
        if left:
            return None
        writer.finish()
        if not bench.recipe.counting:  # if the worker dies before the receipt is stored, the source stands in
            for file in first.parsed.files:
                bench.uploader.start(partial(bench.folder.delete, file.path), 0)
        findings = first.findings.but(dropped=dict(sorted(dropped.items())), first_dropped=first_dropped)
        output = self._end(unit, path, writer, first.spans, findings)
        return Receipt(
            output=output.but(rejects=first.rejects, written_rejects=first.written_rejects), findings=()
        )

    def _end(
        self, unit: int, path: str, writer: UnitWriter, spans: tuple[Span, ...], findings: Findings
    ) -> UnitOutput:
        for some in writer.statistics:
            self._statistics.add(some)
        counts, ids = self._bench.vocabularies.end_unit()
        return UnitOutput(
            unit=unit,
            receipt=f"{path}.json",
            spans=spans,
            findings=findings,
            shards=tuple(writer.shards),
            samples=tuple(writer.samples),
            rejects=tuple(writer.reject_files),
            written_rejects=writer.rejects,
            counts=counts,
            ids=ids,
            key_files=self._bench.keys.end_unit(),
            event_files=self._bench.events.end_unit(whole=not findings.fatal),
        )

    def _store(self, receipt: Receipt) -> Receipt:
        """Store a receipt. If another worker has stored a whole one first, give that one instead."""
        folder, path = self._bench.folder, receipt.output.receipt
        while not folder.create(path, receipt):
            if first := adopted(folder, path, Receipt):
                return first
        return receipt


def _receipt_paths(task: Task, recipe_key: str) -> dict[int, str]:
    """Name each unit's receipt by a hash of all that shapes its output."""
    proven: dict[int, list[tuple[int, int | None]]] = {unit: [] for unit in task.units}
    for index, start in sorted(task.starts.items()):
        proven[task.cut.unit_of(index)].append((index, start))
    source, key = task.cut.table.file.id, task.cut.digest()

    def found(unit: int) -> list[str]:
        results = (
            str([one.before, *(piece.crc32c for piece in one.pieces)]) for one in task.results.get(unit, ())
        )
        return [*(str(some.crc32c) for some in task.duplicates.get(unit, ())), *results]

    return {
        unit: f"receipts/{source}-{digest(PROTOCOL, recipe_key, key, unit, str(own), *found(unit))}"
        for unit, own in proven.items()
    }

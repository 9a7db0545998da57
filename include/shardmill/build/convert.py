"""Convert: one worker's part into shards, receipts and a report."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from itertools import islice

from shardmill.build.converting.spans import SpanConverter
from shardmill.build.converting.uploader import Uploader
from shardmill.build.converting.writer import UnitWriter, Workbench
from shardmill.catalog.builds import Build
from shardmill.catalog.source_statistics import PartStatistics, of_shards
from shardmill.documents import digest
from shardmill.format.parts import PROTOCOL, Part, Task
from shardmill.format.receipts import Receipt, Report, TaskReport, UnitOutput
from shardmill.format.recipe import Recipe
from shardmill.rounds.parts import Advance
from shardmill.rounds.reports import adopted
from shardmill.schema.findings import FindingsCollector
from shardmill.sources.merging import FindingsMerger
from shardmill.sources.pinned import metered
from shardmill.sources.records import Records
from shardmill.spec.columns import FOR_READERS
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
    statistics, recipe_key = PartStatistics(folder), _recipe_key(part.recipe)
    with Uploader(folder.store.parallel_requests) as uploader:
        bench = Workbench(folder, part.recipe, uploader)
        reports = tuple(
            _Conversion(bench, task, part.max_rejects, advance).run(recipe_key, statistics)
            for task in part.tasks
        )
    folder.create(path, Report(tasks=reports, pool=statistics.finish()))


def _recipe_key(recipe: Recipe) -> str:
    """Hash a recipe without what only readers use, so that a change to that keeps finished work.

    A vocabulary counts by its digest, and not by the names of its files.
    """
    fields = {"__all__": {"column": {"default"}, "rule": FOR_READERS}}
    vocabularies = {"__all__": {"origin", "values", "index"}}
    return digest(PROTOCOL, recipe.model_dump_json(exclude={"fields": fields, "vocabularies": vocabularies}))


class _Conversion:
    """The units of one task."""

    def __init__(self, bench: Workbench, task: Task, max_rejects: int | None, advance: Advance) -> None:
        self._bench, self._task, self._max_rejects, self._advance = bench, task, max_rejects, advance
        table, recipe = task.cut.table, bench.recipe
        self._spans = SpanConverter(
            task.cut, recipe, Transforms(table, recipe, bench.vocabularies, bench.keys)
        )
        self._statistics, self._gave_up = Merger(), False

    def run(self, recipe_key: str, statistics: PartStatistics) -> TaskReport:
        """Adopt the units that are done, convert the others, and hand on the statistics of them all."""
        bench, cut, paths = self._bench, self._task.cut, self._receipt_paths(recipe_key)
        earlier = self._adopt(paths)
        waiting = {unit: path for unit, path in paths.items() if unit not in earlier}
        outputs = (*earlier.values(), *(receipt.output for receipt in self._receipts(waiting)))
        report = TaskReport(source=cut.table.file.id, outputs=outputs)
        # A source that gave up is refused, or else converted again.
        if not bench.recipe.statistics or bench.recipe.counting or self._gave_up:
            return report
        shards = [shard for output in earlier.values() for shard in output.shards]
        for some in of_shards(bench.folder, bench.recipe, shards, {report.source}):
            self._statistics.add(some)
        size = sum(shard.bytes for output in outputs for shard in output.shards)
        file = statistics.add(report.source, self._statistics.result(), size, whole=len(outputs) == cut.units)
        return report.but(statistics=file)

    def _receipt_paths(self, recipe_key: str) -> dict[int, str]:
        """Name each unit's receipt by a hash of all that shapes its output."""
        cut, starts = self._task.cut, sorted(self._task.starts.items())
        proven: dict[int, list[tuple[int, int | None]]] = {unit: [] for unit in self._task.units}
        for index, start in starts:
            proven[cut.unit_of(index)].append((index, start))
        source, key = cut.table.file.id, cut.digest()
        dropped = {unit: [some.sha256 for some in self._task.duplicates.get(unit, ())] for unit in proven}
        return {
            unit: f"receipts/{source}-{digest(recipe_key, key, unit, str(own), *dropped[unit])}"
            for unit, own in proven.items()
        }

    def _adopt(self, paths: dict[int, str]) -> dict[int, UnitOutput]:
        folder, outputs = self._bench.folder, {}
        at_once = min(_ADOPTED_AT_ONCE, folder.store.parallel_requests)
        for receipt in overlapped(lambda p: adopted(folder, f"{p}.json", Receipt), paths.values(), at_once):
            if receipt:
                self._advance(1, self._task.cut.unit_bytes())
                outputs[receipt.output.unit] = receipt.output
        return outputs

    def _receipts(self, paths: dict[int, str]) -> Iterator[Receipt]:
        cut, waiting = self._task.cut, list(paths)
        ranges = (index for unit in waiting for index in cut.ranges_of(unit))
        at_once = store_for(cut.table.file.uri).parallel_requests
        fetches = overlapped(lambda index: self._spans.fetch(index, self._task.starts), ranges, at_once)
        writing: deque[Future[Receipt]] = deque()
        for unit in waiting:
            receipt = self._convert(unit, paths[unit], islice(fetches, len(cut.ranges_of(unit))))
            writing.append(self._bench.uploader.then(partial(self._store, receipt)))
            while writing and (writing[0].done() or unit == waiting[-1]):
                yield writing.popleft().result()

    def _convert(self, unit: int, path: str, fetches: Iterator[object]) -> Receipt:
        cut = self._task.cut
        writer, results = UnitWriter(self._bench, cut, unit, self._statistics), []
        rejects, uncounted = 0, cut.unit_bytes()
        self._bench.vocabularies.begin_unit(cut.table.file.id)
        self._bench.keys.begin_unit(cut.table.file.id, self._task.duplicates.get(unit, ()))

        def hopeless(more: int) -> bool:
            return self._max_rejects is not None and rejects + more > self._max_rejects

        def count(size: int) -> None:
            nonlocal uncounted
            done = min(size, uncounted)
            uncounted -= done
            self._advance(0, done)

        def write(records: Records, collector: FindingsCollector) -> None:
            if not hopeless(collector.rejects) and not self._bench.recipe.counting:
                writer.add(records, collector)
            count(0 if cut.table.stream else records.origin.size)

        # A stream's records are measured unpacked, so its progress is in the stored bytes that are read.
        with metered(count) if cut.table.stream else nullcontext():
            for fetched in filter(None, fetches):
                if result := self._spans.convert(fetched, write):
                    results.append(result)
                    rejects += result[0].rejects
        findings = FindingsMerger(findings for _, findings in results).findings()
        # A unit that gave up has a receipt under another name, which a larger budget will not find.
        gave_up = hopeless(0) or findings.fatal
        if gave_up:
            self._gave_up = True
        else:
            writer.finish()
        counts, ids = self._bench.vocabularies.end_unit()
        output = UnitOutput(
            unit=unit,
            receipt=f"{path}-stopped{self._max_rejects}.json" if gave_up else f"{path}.json",
            spans=tuple(span for span, _ in results),
            findings=findings,
            shards=tuple(writer.shards),
            samples=tuple(writer.samples),
            rejects=tuple(writer.reject_files),
            written_rejects=writer.rejects,
            counts=counts,
            ids=ids,
            key_files=self._bench.keys.end_unit(),
        )
        self._advance(1, uncounted)
        return Receipt(output=output, findings=tuple(one for _, one in results))

    def _store(self, receipt: Receipt) -> Receipt:
        """Store a receipt. If another worker has stored a whole one first, give that one instead."""
        folder, path = self._bench.folder, receipt.output.receipt
        while not folder.create(path, receipt):
            if first := adopted(folder, path, Receipt):
                return first
        return receipt

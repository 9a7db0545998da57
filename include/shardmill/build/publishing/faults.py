"""Judging each file of a build by the gates, so that a failure is blamed on the file that causes it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

from shardmill.build.publishing.next_version import NextVersion
from shardmill.catalog import version_statistics, versions
from shardmill.format import older
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.format.statistics import Statistics
from shardmill.messages import few
from shardmill.spec.columns import FIRST_ID
from shardmill.spec.gates import (
    COLUMN_CHECKS,
    FILE_CHECKS,
    SHARE_CHECKS,
    VERSION_CHECKS,
    VOCABULARY_CHECKS,
    Gate,
    GateResult,
)
from shardmill.stats.checks import Evidence
from shardmill.stats.drift import FAR, SMALL, Baseline, Tallies
from shardmill.stats.gates import evaluate
from shardmill.stats.merge import tally_of
from shardmill.stats.sketches import estimate_distinct
from shardmill.stats.value_counts import counted
from shardmill.stats.vocabularies import VocabularyFigures
from shardmill.transforms.dedup.returning_rows import of_returning_rows

_PLAIN_EXCESS = 5
"""A small file that is so many rows over a share needs no others to show it."""
_BUT_DRIFT = tuple(check for check in FILE_CHECKS if check != "max_drift")


@dataclass(frozen=True)
class Fault:
    """Gates that failed, and the files that are to blame. With no files, it is the version as a whole."""

    files: tuple[Source, ...]
    results: tuple[GateResult, ...]


class Judge:
    """Judges the version `manifest`, which has the `new` sources and would follow `previous`."""

    def __init__(
        self, upcoming: NextVersion, manifest: Manifest, previous: Manifest | None, new: Sequence[Source]
    ) -> None:
        build, proven, self._texts = upcoming.build, upcoming.proven, upcoming.settlement.texts
        self._build, self._plan, self._manifest, self._previous = build, build.plan, manifest, previous
        self._gates, self._pools = build.plan.settings.gates, proven.pools
        self._shards = version_statistics.shards_by_source(proven.shards)
        self._files = [source for source in new if source.key not in build.plan.again]
        self._again = [source for source in new if source.key in build.plan.again]
        rebuilt = previous.read_sources() if previous and build.plan.rebuild else ()
        self.rebuilt = {source.key: source for source in rebuilt}
        compares = previous and any(gate.max_drift is not None for gate in self._gates)
        self._baseline = (
            version_statistics.baseline(build.folder, previous) if previous and compares else None
        )
        self._version = cache(partial(versions.find_readable, build.folder))
        self._passed: dict[str, GateResult] = {}
        self.approvals = dict(manifest.approvals)
        """The manifest's, and those that were found in the versions of earlier releases."""

    def faults(self) -> list[Fault]:
        """Find all that fails, whether it blocks or warns."""
        found = list[Fault]()
        for _, batch in groupby(sorted(self._files, key=self._arrival), self._arrival):
            found += self._of_batch(list(batch))
        # In a removal, fewer rows are what was asked for, but more ids are not.
        checks = [check for check in VERSION_CHECKS if not self._plan.removes or check in VOCABULARY_CHECKS]
        for result in self._failed((), checks):
            found += list(self._of_growth(result)) or [Fault((), (result,))]
        return [*found, *self._of_returning_rows(), *(Fault((), (one,)) for one in self._drift_of_rebuild())]

    def passed(self, failed: Collection[str]) -> list[GateResult]:
        """List the results of the gates that hold, other than those with these names."""
        return [result for name, result in self._passed.items() if name not in failed]

    def _arrival(self, source: Source) -> int:
        """Give the version in which a file came. A rebuild groups by it, so what passed then passes again."""
        return self.rebuilt[source.key].rank[0] if source.key in self.rebuilt else self._manifest.version

    def _of_batch(self, files: Sequence[Source]) -> Iterator[Fault]:
        checks = _BUT_DRIFT if files[0].key in self.rebuilt else FILE_CHECKS
        sound, unsure, warned = [], {}, set[str]()
        for file in files:
            failed = self._unapproved(file, self._failed([file], checks))
            failed = [result for result in failed if not self._is_text_by_others(file, result)]
            if failed and file.rows < SMALL and len(files) > 1:
                plain = {result.name for result in self._failed([file], checks, self._lenient(file))}
                unsure[file.key] = {result.name for result in failed} - plain
                failed = [result for result in failed if result.name in plain]
                warned.update(result.name for result in failed if not result.blocks)
            if failed:
                yield self._fault([file], failed)
            if not any(result.blocks for result in failed) and file.key not in self.approvals:
                sound.append(file)
        if len(files) > 1 and (small := [file for file in sound if file.rows < SMALL]):
            # Too few to be judged even together, their shares are judged with the files that they came with.
            pool = small if sum(file.rows for file in small) >= SMALL else sound
            drifted = self._failed(small, ["max_drift"]) if "max_drift" in checks else []
            drifted = [one for one in drifted if one.blocks or one.name not in warned]  # one file explains it
            for result in (*self._failed(pool, SHARE_CHECKS), *drifted):
                blamed = [file for file in small if result.name in unsure.get(file.key, ())]
                if blamed or result in drifted:
                    yield self._fault(blamed or small, [result])

    def _is_text_by_others(self, file: Source, result: GateResult) -> bool:
        """Tell whether a range cannot be judged only because other files make its column text."""
        cause = self._texts.get(result.column or "")
        others = [one for one in self._files if one.key in cause.sources] if cause else []
        return result.check in ("min", "max") and bool(others) and file not in others

    def _of_growth(self, result: GateResult) -> Iterator[Fault]:
        """Blame a limit on the whole version on each upload that breaks it alone.

        If none does, the uploads that add to a vocabulary are to blame together.
        """
        if result.check == "min_rows" or self._plan.takes_all or self._plan.dropped:
            return
        whole, is_found, adding = self._evidence(()), False, []
        for file in self._files:
            if figures := whole.vocabularies.get(result.column or ""):
                added = _ids_added(self._statistics([file]), str(result.column), figures.before)
                own = {str(result.column): replace(figures, values=figures.before + added)}
                alone = replace(whole, vocabularies={**whole.vocabularies, **own})
                adding += [file] if added else []
            else:
                overwritten = self._previous.source_list.named([file.uri]) if self._previous else ()
                rows = whole.previous_rows + file.rows - sum(source.rows for source in overwritten)
                alone = replace(whole, rows=rows)
            results = evaluate(self._gates, [result.check], self._manifest.columns, alone)
            for one in results:
                if not one.passed and (one.name, one.action) == (result.name, result.action):
                    is_found = True
                    yield self._fault([file], [one])
        if adding and not is_found:
            yield self._fault(adding, [result])

    def _lenient(self, file: Source) -> list[Gate]:
        """Loosen the limits that a file is too small for, so that it fails them only if it is far over."""

        def limits(gate: Gate) -> Iterator[tuple[str, float]]:
            if gate.max_drift:
                yield "max_drift", max(gate.max_drift, FAR)
            for check in gate.checks(SHARE_CHECKS):
                rows = file.records if check in ("max_dropped", "max_unmatched") else file.rows
                limit = getattr(gate, check)
                if limit and (check == "max_missing" or rows * limit < 1):
                    yield check, limit + (_PLAIN_EXCESS - 0.5) / max(rows, 1)

        return [gate.but(**dict(limits(gate))) for gate in self._gates]

    def _drift_of_rebuild(self) -> list[GateResult]:
        """Compare the published rows as they will be with the same rows as they were."""
        rebuilt = [file for file in self._files if file.key in self.rebuilt]
        if not (rebuilt and self._previous):
            return []
        before = self._baseline and version_statistics.baseline(
            self._build.folder, self._previous, whole=True
        )
        return self._failed(rebuilt, ["max_drift"], baseline=before)

    def _of_returning_rows(self) -> Iterator[Fault]:
        """Judge the rows that come back to published sources, or change in them, by the gates on columns.

        A gate must fail for the whole source, since a few rows say little of a share or a drift. It must also
        fail for those rows alone, since the others are published already.
        """
        checks = [check for check in COLUMN_CHECKS if check not in VOCABULARY_CHECKS]
        for file in self._again:
            if self._previous and (failed := self._unapproved(file, self._failed([file], checks))):
                rows = of_returning_rows(self._build.folder, self._previous, self._manifest, {file.key})
                alone = self._failed([file], checks, statistics=rows)
                if both := [one for one in alone if any(one.name == other.name for other in failed)]:
                    what = "In the rows that come back or change"
                    yield self._fault([file], [one.but(message=f"{what}: {one.message}") for one in both])

    def _failed(
        self,
        files: Sequence[Source],
        checks: Collection[str],
        gates: Sequence[Gate] | None = None,
        statistics: Statistics | None = None,
        baseline: Baseline | None = None,
    ) -> list[GateResult]:
        """Judge some files together, and give what fails."""
        evidence = self._evidence(files, statistics, baseline)
        results = evaluate(gates or self._gates, checks, self._manifest.columns, evidence)
        for result in (result for result in results if result.passed and not gates):
            if len(self._files) > 1 and result.check in FILE_CHECKS:
                about = f'Column "{result.column}": the' if result.column else "The"
                result = result.but(message=f"{about} {len(self._files):,} files meet {result.check}.")
            self._passed.setdefault(result.name, result)
        return [result for result in results if not result.passed]

    def _evidence(
        self, files: Sequence[Source], statistics: Statistics | None = None, baseline: Baseline | None = None
    ) -> Evidence:
        new = Tallies(lambda: statistics or self._statistics(files))
        return Evidence(
            rows=self._manifest.rows,
            previous_rows=self._previous.rows if self._previous else 0,
            uploads=files,
            new=new if self._plan.recipe.statistics else None,
            baseline=baseline or self._baseline,
            vocabularies=VocabularyFigures.of(self._manifest, self._previous, files),
        )

    def _statistics(self, files: Sequence[Source]) -> Statistics:
        own = self._manifest.but(shards=tuple(shard for file in files for shard in self._shards[file.key]))
        return version_statistics.of_sources(self._build.folder, own, files, self._pools)

    def _unapproved(self, file: Source, failed: Sequence[GateResult]) -> list[GateResult]:
        if failed and self._previous and file.key not in self.approvals:
            earlier = self.rebuilt.get(file.key) or next(
                iter(self._previous.source_list.named([file.uri])), None
            )
            for number in {earlier.added_in, earlier.rank[0]} if earlier and earlier.key == file.key else ():
                if (then := self._version(number)) and (names := older.approved_past(then)):
                    self.approvals[file.key] = names
        return [result for result in failed if result.name not in self.approvals.get(file.key, ())]

    def _fault(self, files: Sequence[Source], failed: Sequence[GateResult]) -> Fault:
        uris = tuple(file.uri for file in files)

        def blamed(result: GateResult) -> GateResult:
            where = "" if uris[0] in result.message else f" In {few(uris, 5)}."
            return result.but(files=uris, message=result.message + where)

        return Fault(tuple(files), tuple(map(blamed, failed)))


def _ids_added(statistics: Statistics, column: str, before: int) -> int:
    """Count a column's ids past the `before` values of its vocabulary. Of very many, it is an estimate."""
    if not (tally := tally_of(statistics, column)) or (tally.max or 0) < FIRST_ID + before:
        return 0
    listed = sum(int(value) >= FIRST_ID + before for value in counted(tally))
    return max(listed, estimate_distinct(tally.registers) - before, 1) if tally.count_error else listed

"""Judging a build by its gates, and what an approval lets past them."""

from collections.abc import Callable, Sequence
from functools import partial

from shardmill.catalog import version_statistics
from shardmill.catalog.builds import BlockedError, Build
from shardmill.catalog.damage import damaged_among, indexed_files
from shardmill.catalog.sources import changed
from shardmill.errors import DataError, ProofError
from shardmill.format.manifest import Manifest
from shardmill.format.receipts import Proven
from shardmill.format.sources import Source
from shardmill.messages import few
from shardmill.remedies import CONVERT_AGAIN, Remedy
from shardmill.spec.gates import VOCABULARY_CHECKS, GateResult
from shardmill.stats.gates import evaluate
from shardmill.stats.vocabularies import VocabularyFigures
from shardmill.transforms.dedup.returning_rows import of_returning_rows


def check_approvable(build: Build, proven: Proven, new: Sequence[Source]) -> None:
    """Raise if a blocked build's uploads or its own files have changed in the days that it waited."""
    if gone := changed(new):
        raise DataError(
            f"{gone[0].uri} has been overwritten or deleted since a gate blocked it, so that build is "
            "discarded. Convert again to take the uploads as they are now.",
            CONVERT_AGAIN,
        )
    indexes = [index for source in new for index in source.indexes]
    indexed = [*indexes, *indexed_files(build.folder, indexes)]
    settlement = build.settlement()
    of_ids = [f for one in settlement.recipe.vocabularies.values() for f in one.files()] if settlement else []
    for problem in damaged_among(build.folder, [*proven.shards, *proven.samples, *indexed, *of_ids]).values():
        raise ProofError(f"Nothing was published: {problem} Convert again, and approve that build.")


def gated(
    build: Build,
    manifest: Manifest,
    previous: Manifest | None,
    kept: Manifest,
    new: Sequence[Source],
    *,
    approve: bool,
) -> Manifest:
    """Give a version its statistics and its gates' results, or raise if a gate blocks it.

    `manifest` has the rows of `kept` and of the `new` sources, and would follow `previous`.
    """
    spec, of_new = build.plan.settings, version_statistics.of_uploads(build, manifest, new)
    uploads = [source for source in new if source.key not in build.plan.again]
    again = [source for source in new if source.key in build.plan.again]
    compares = previous and any(gate.column for gate in spec.gates)
    judge = partial(
        evaluate,
        spec.gates,
        uploads=uploads,
        columns=manifest.columns,
        rows=manifest.rows,
        previous_rows=previous.rows if previous else None,
        vocabularies=VocabularyFigures.of(manifest, previous, uploads),
        published=version_statistics.of_version(build.folder, previous) if previous and compares else None,
    )
    results = judge(new=version_statistics.of_uploads(build, manifest, uploads) if again else of_new)
    if previous and build.plan.removes:  # fewer rows are what was asked for, but more ids are not
        has_grown = manifest.vocabularies != previous.vocabularies
        results = tuple(result for result in results if has_grown and result.check in VOCABULARY_CHECKS)
    returning = _on_returning(build, manifest, previous, again, judge) if previous and again else []
    results = (*results, *returning)
    blocking = [result for result in results if result.blocks]
    blamed = new if any(result.blocks for result in returning) else uploads
    if blocking and not (approve and _were_shown(build, _names(blocking, blamed))):
        raise _blocked(build, blocking, blamed, previous.read_sources() if previous else ())
    judged = manifest.but(gates=results, approved=bool(blocking), statistics=None, figures=None)
    return version_statistics.with_statistics(build, judged, kept, of_new) if spec.statistics else judged


def _on_returning(
    build: Build,
    manifest: Manifest,
    previous: Manifest,
    again: Sequence[Source],
    judge: Callable[..., Sequence[GateResult]],
) -> list[GateResult]:
    """Find the gates on columns that rows fail as they come back to published sources.

    A gate must fail for the whole sources, since a few rows say little of a share or a drift. It must also
    fail for the returning rows alone, since the others have passed it or been approved.
    """
    whole = judge(new=version_statistics.of_uploads(build, manifest, again))
    failed = {r.check for r in whole if r.column and not r.passed}.difference(VOCABULARY_CHECKS)
    if not failed:
        return []
    alone = judge(new=of_returning_rows(build.folder, previous, manifest, {source.key for source in again}))
    return [
        result.but(message=f"In the rows that come back: {result.message}")
        for result in alone
        if result.check in failed and not result.passed
    ]


def _were_shown(build: Build, names: Sequence[str]) -> bool:
    """Tell whether the block's message named all these gates and uploads.

    A version that was published since the block can make other gates fail, which nobody has approved.
    """
    lease = build.lease()
    shown = lease.blocked.shown if lease and lease.blocked else ()
    return set(names) <= set(shown)


def _names(blocking: Sequence[GateResult], new: Sequence[Source]) -> tuple[str, ...]:
    gates = (f"{result.check} {result.column or ''}".strip() for result in blocking)
    return (*gates, *(source.key for source in new))


def _blocked(
    build: Build, blocking: Sequence[GateResult], new: Sequence[Source], published: Sequence[Source]
) -> BlockedError:
    advice = "Nothing was published."
    if uploaded := [source.uri for source in new if source.key not in build.plan.again]:
        advice += f" The uploads: {few(uploaded, 5)}. Correct or delete them, and convert again."
    if again := [source.uri for source in new if source.key in build.plan.again]:
        rows = "The history of rows in" if build.plan.changed_rows else "Rows that unique dropped from"
        effect = "change" if build.plan.changed_rows else "come back"
        advice += f" {rows} {few(again, 5)} would {effect}. Correct or remove those."
    if dropped := [source.uri for source in published if source.key in build.plan.dropped]:
        advice += f" It would drop the rows of {few(dropped, 5)}."
    approval = Remedy("approve", build.folder.uri, (build.id,))
    lines = [*(result.message for result in blocking), advice, f"The blocked build is {build.id}"]
    error = BlockedError("\n".join(lines), approval)
    error.shown, error.gates = _names(blocking, new), tuple(blocking)
    return error

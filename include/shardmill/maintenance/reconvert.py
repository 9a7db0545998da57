"""Converting published sources again exactly as they were, to replace files that are damaged."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from shardmill.build.driver import prove
from shardmill.build.plan import draft_of, store
from shardmill.build.sense import Changes, Request
from shardmill.catalog import refusals, versions
from shardmill.catalog.builds import PROOF, Build
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.receipts import Proven, Settlement
from shardmill.format.sources import Dialect, Source
from shardmill.schema.specs import parse_spec
from shardmill.spec.columns import for_stored_values

RunRound = Callable[[Build, str], None]


@contextmanager
def reconverted(
    folder: Folder, manifest: Manifest, sources: Collection[Source], run_round: RunRound
) -> Iterator[Proven]:
    """Give new shards and rejects for some sources. gc leaves them alone until the block ends.

    Raises a `DataError` unless each source is sure to give the values that it gave before.
    """
    builds: list[Build] = []
    unsure: list[Source] = []
    mended = manifest
    try:
        for (added_in, dialect), group in _groups(sources):
            then = versions.find_readable(folder, added_in)
            if then is None:
                unsure += [source for source in group if source.settings != manifest.value_settings()]
            model = _with_settings_of(then or manifest, mended, dialect)
            builds.append(_planned(folder, model, group))
            prove(builds[-1], run_round)
            mended = _with_findings(mended, _checked_settlement(model, builds[-1]))
    finally:  # these files are published, so they must not show as refused
        refusals.forget(folder, (source.uri for source in sources))
    proofs = [folder.get(build.path(PROOF), Proven) for build in builds]
    proven = Proven(
        sources=tuple(source for proof in proofs for source in proof.sources),
        shards=tuple(shard for proof in proofs for shard in proof.shards),
        samples=tuple(shard for proof in proofs for shard in proof.samples),
    )
    _check_rows(manifest, sources, proven)
    _check_same_bytes(manifest, unsure, proven)
    yield proven
    for build in builds:
        build.renew("publish", "done")
        build.delete_unpacked()


def _groups(sources: Collection[Source]) -> list[tuple[tuple[int, Dialect], list[Source]]]:
    """Group the sources that are converted alike. Each may need the keys or events of those before."""

    def manner(source: Source) -> tuple[int, Dialect]:
        return source.added_in, source.dialect

    ordered = sorted(
        sources, key=lambda s: (s.events.first if s.events else 0, s.added_in, s.dialect.digest())
    )
    if any(source.claims for source in sources):
        ordered.sort(key=lambda source: source.rank)
    return [(alike, list(group)) for alike, group in groupby(ordered, manner)]


def _with_findings(manifest: Manifest, settlement: Settlement) -> Manifest:
    """Give some sources their new keys and events, which those that are converted next may need."""
    claims, events = settlement.claims, settlement.events
    return manifest.but(
        sources=tuple(
            one.but(claims=claims.get(one.key, one.claims), events=events.get(one.key, one.events))
            for one in manifest.read_sources()
        )
    )


def _with_settings_of(then: Manifest, newest: Manifest, dialect: Dialect) -> Manifest:
    """Give the newest version with an earlier one's columns and spec, and with nothing left to guess."""
    spec: dict[str, Any] = then.spec | {
        "csv": then.spec.get("csv", {}) | dict(dialect),
        "columns": for_stored_values(then.spec.get("columns", {})),  # the rest may need statistics
        "mode": "replace",  # so that a refused source stops the build
        "allow": {"absent_columns": True},
        "bad_rows": {"max_fraction": 1},
        "gates": [gate for gate in then.spec.get("gates", ()) if "unique" in gate],  # for the keys
        "statistics": False,
        "runner": {"kind": "local"},
    }
    return newest.but(
        spec=spec,
        resolved=then.resolved,
        columns=then.columns,
        inputs=then.inputs,
        added=then.added,
        lookups=then.lookups,
        vectors=then.vectors,
        label_tables=then.label_tables,
    )


def _planned(folder: Folder, manifest: Manifest, sources: Sequence[Source]) -> Build:
    parsed = parse_spec(manifest.spec | {"destination": folder.uri}, folder=folder)
    drafted = draft_of(
        parsed,
        Request(),
        _without_later(manifest, sources) if parsed.unique_key else manifest,
        Changes(new=tuple(source.file_only() for source in sources)),
    )
    assert drafted
    # Values that were admitted later must stay unknown. Sources that came together had one vocabulary.
    names = {column.name: column.vocabulary_name for column in manifest.columns}
    sizes = {names[column]: counts.size for source in sources for column, counts in source.ids.items()}
    vocabularies = {
        name: one.but(size=sizes.get(name, one.size))
        for name, one in drafted.plan.recipe.vocabularies.items()
    }
    counting = bool(parsed.unique_key or drafted.plan.recipe.order_by)
    recipe = drafted.plan.recipe.but(
        rebuild_of=manifest.version, vocabularies=vocabularies, counting=counting
    )
    return store(
        drafted.plan.but(recipe=recipe, keeps_vocabularies=True), parsed, manifest, in_one_process=True
    )


def _without_later(manifest: Manifest, sources: Sequence[Source]) -> Manifest:
    """Leave out later sources that have no keys, as after a gate on `unique` was taken away."""
    last = max(source.rank for source in sources)
    return manifest.but(
        sources=tuple(one for one in manifest.read_sources() if one.claims or one.events or one.rank <= last)
    )


def _checked_settlement(manifest: Manifest, build: Build) -> Settlement:
    settlement = build.settlement()
    assert settlement
    if [(c.name, c.type) for c in settlement.recipe.columns] != [(c.name, c.type) for c in manifest.columns]:
        raise DataError(f"{build.plan.cuts[0].table.file.uri} no longer gives the published columns.")
    return settlement


def _check_rows(manifest: Manifest, sources: Collection[Source], proven: Proven) -> None:
    before, after = _rows_by_split(manifest.shards), _rows_by_split(proven.shards)
    again = {source.key: source for source in proven.sources}
    for source in sources:
        new = again[source.key]
        if source.crc32c not in (None, new.crc32c):  # a published source may have none
            raise DataError(f"{source.uri} no longer has the bytes that were converted.")
        if (before[source.key], source.rejected_rows) != (after[source.key], new.rejected_rows):
            raise DataError(f"{source.uri} would not give the same rows under today's spec.")


def _check_same_bytes(manifest: Manifest, sources: Sequence[Source], proven: Proven) -> None:
    """Raise unless these sources gave identical shards, the only proof if their settings are lost."""
    before, after = (
        _checksums((*manifest.shards, *manifest.samples)),
        _checksums((*proven.shards, *proven.samples)),
    )
    for source in sources:
        if before[source.key] != after[source.key]:
            raise DataError(
                f"{source.uri} may not give the same values again, since the version whose spec converted "
                "it has expired."
            )


def _checksums(shards: Sequence[Shard]) -> defaultdict[str, Counter[tuple[str, int, int]]]:
    """Describe each source's shards by their split, size and checksum."""
    found = defaultdict[str, Counter[tuple[str, int, int]]](Counter)
    for shard in shards:
        for key in shard.sources:
            found[key][shard.split, shard.bytes, shard.crc32c] += 1
    return found


def _rows_by_split(shards: Sequence[Shard]) -> defaultdict[str, Counter[str]]:
    rows = defaultdict[str, Counter[str]](Counter)
    for shard in shards:
        for key, count in shard.sources.items():
            rows[key][shard.split] += count
    return rows

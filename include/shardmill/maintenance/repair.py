"""Repair: mend what `verify` finds, as far as that can be done without inventing or dropping a row."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain

from shardmill.build.lookup_tables import read_again
from shardmill.build.workers.local import run_locally
from shardmill.catalog import version_statistics, versions
from shardmill.catalog.builds import Build, leased
from shardmill.catalog.damage import damaged_among, damaged_files, indexed_files, miscounts
from shardmill.catalog.folder import Folder
from shardmill.catalog.rewriting import rewrite
from shardmill.catalog.scan import pieces_of
from shardmill.catalog.source_order import in_source_order
from shardmill.catalog.sources import changed
from shardmill.catalog.tags import tags
from shardmill.errors import ConflictError, FormatError, PermanentError, UsageError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.receipts import Proven
from shardmill.format.sources import Source
from shardmill.maintenance import bookkeeping
from shardmill.maintenance.abandon import dead_builds
from shardmill.maintenance.bookkeeping import Fault
from shardmill.maintenance.reconvert import RunRound, reconverted
from shardmill.maintenance.verify import violations
from shardmill.remedies import NEW_VOCABULARY, REBUILD
from shardmill.shards.shard_format import ShardFormat
from shardmill.transforms.vocabulary.vocabulary_files import StoredVocabulary

_NOTHING = Proven(sources=(), shards=(), samples=())
_TO_REBUILD_WITH = {"vocabularies": "new vocabularies", "lookups": "the lookup tables as they are now"}


def repair(
    folder: Folder, *, deep: bool = False, dry_run: bool = False, run_round: RunRound = run_locally
) -> Iterator[Fault]:
    """Mend the bookkeeping and the newest version, giving each fault once it is dealt with.

    A fault that has no `mend` is beyond repair. With `dry_run`, nothing is changed.
    """
    if not versions.newest_number(folder) and not folder.list("builds/"):
        raise UsageError(f"{folder.uri} is not a dataset.")
    # Dead builds come first, since deleting them makes room on a full disk.
    for fault in chain(dead_builds(folder), bookkeeping.faults(folder, with_builds=True)):
        if fault.mend and not dry_run:
            fault.mend()
        yield fault
    number = versions.newest_number(folder)
    copy = versions.copy_of(folder, number) if dry_run else None
    if manifest := versions.find_readable(folder, number) or (copy and copy.manifest):
        if not dry_run:
            versions.mend_latest(folder, manifest)
        of_side_files = list(bookkeeping.side_file_faults(folder, manifest))
        for fault in of_side_files:
            if fault.mend and not dry_run:
                fault.mend()
            yield fault
        if all(fault.mend for fault in of_side_files):  # or else the other files cannot be listed
            damage = list(_Damage(folder, manifest, deep).repair(dry_run, run_round))
            yield from damage
            if deep and not damage:
                yield from violations(folder, manifest)
        yield from _lost_to_tags(folder, manifest)


def _lost_to_tags(folder: Folder, newest: Manifest) -> Iterator[Fault]:
    """Find the lost files that only tagged older versions have. A published version cannot change."""
    try:
        tagged = tags(folder)
    except FormatError:  # in a dry run, which has reported that already
        return
    checked = {file.path for file in (*newest.shards, *newest.samples, *newest.side_files())}
    for name, number in tagged.items():
        if (manifest := versions.find_readable(folder, number)) is None:
            continue
        shards = [shard for shard in (*manifest.shards, *manifest.samples) if shard.path not in checked]
        side_files = [file for file in manifest.side_files() if file.path not in checked]
        checked.update(file.path for file in (*shards, *side_files))
        lost = [file for file in side_files if len(damaged_among(folder, file.copies())) == 2]
        for problem in damaged_among(folder, [*shards, *lost]).values():
            remedy = (
                f"The tag {name} needs it for version {number}. Restore it from a backup, or move the tag."
            )
            yield Fault(problem, remedy)


class _Damage:
    """The damaged files of the newest version, and the sources from which each can be made again."""

    def __init__(self, folder: Folder, manifest: Manifest, deep: bool) -> None:
        self._folder, self._manifest = folder, manifest
        self._problems = damaged_files(folder, manifest, deep=deep)
        for copy in (copy for file in manifest.side_files() for copy in file.copies()):
            self._problems.pop(copy.path, None)  # a dry run has reported it, and left it
        self._unindexed = [
            (shard, self._problems.pop(shard.index.path))
            for shard in (*manifest.shards, *manifest.samples)
            if shard.index and shard.index.path in self._problems and shard.path not in self._problems
        ]
        """Whole shards whose index is damaged, each with what is wrong. These need no source."""
        self._sources = {source.key: source for source in manifest.read_sources()}
        self._needs = {path: keys for path, keys in self._sources_by_file() if path in self._problems}
        statistics = (manifest.statistics, *(source.statistics for source in manifest.read_sources()))
        self._statistics = {file.path for file in statistics if file and file.path in self._problems}
        merged = filter(None, (manifest.merged, *indexed_files(folder, [manifest.merged])))
        self._merged = {file.path for file in merged if file.path in self._problems}
        self._indexes = {
            one.index.path: name
            for name, one in manifest.vocabularies.items()
            if one.index
            and one.values
            and one.index.path in self._problems
            and one.values.path not in self._problems
        }
        """The vocabularies that lack only their indexes, by the paths of those."""

    def _sources_by_file(self) -> Iterator[tuple[str, set[str]]]:
        for shard in (*self._manifest.shards, *self._manifest.samples):
            for file in shard.files():
                yield file.path, set(shard.sources)
        for source in self._manifest.read_sources():
            for file in (*source.indexes, *indexed_files(self._folder, source.indexes)):
                yield file.path, {source.key}

    def repair(self, dry_run: bool, run_round: RunRound) -> Iterator[Fault]:
        if wrong := list(miscounts(self._manifest)):
            yield from (Fault(problem, "Rebuild the dataset.", by_hand=REBUILD) for problem in wrong)
            return
        for shard, problem in self._unindexed:
            if not dry_run:
                self._index_again(shard)
            yield Fault(problem, "The index is made again from its shard.", mend=lambda: None)
        for name, table in self._manifest.lookups.items():
            if table.file.path in self._problems and (data := read_again(self._folder, self._manifest, name)):
                if not dry_run:
                    self._folder.store.put(self._folder / table.file.path, data)
                problem = self._problems.pop(table.file.path)
                yield Fault(
                    problem, f"The table of lookups.{name} is read again from its files.", mend=lambda: None
                )
        beyond = self._beyond_repair()
        mendable = [path for path in self._problems if path not in beyond]
        version = self._manifest.version + 1
        try:
            if mendable and not dry_run:
                version = self._mend(mendable, run_round).version
        except PermanentError as error:
            beyond |= dict.fromkeys(mendable, f"{error} Restore it from a backup, or rebuild the dataset.")
        for path, problem in self._problems.items():
            if path in beyond:
                yield Fault(
                    problem,
                    beyond[path],
                    by_hand=NEW_VOCABULARY if path.startswith("vocabularies/") else REBUILD,
                )
            else:
                yield Fault(problem, f"{self._remedy(path)}, into version {version}.", mend=lambda: None)

    def _index_again(self, shard: Shard) -> None:
        """Put back a shard's index. It comes out byte for byte the same, so no new version is needed."""
        assert shard.index
        index = ShardFormat.of(self._manifest).index(shard, next(pieces_of(self._folder, [shard])))
        self._folder.store.put(self._folder / shard.index.path, index)

    def _remedy(self, path: str) -> str:
        if path in self._statistics:
            return "The statistics are taken again from the shards"
        if path in self._merged:
            return "The sources' own files take its place"
        if path in self._indexes:
            return "The index is made again from the vocabulary"
        uris = sorted(self._sources[key].uri for key in self._needs[path])
        return (
            f"{uris[0]} and {len(uris) - 1:,} more are converted again"
            if uris[1:]
            else f"{uris[0]} is converted again"
        )

    def _beyond_repair(self) -> dict[str, str]:
        """Say, by path, what the owner can do about each file that cannot be made again."""
        needed = [self._sources[key] for key in set().union(*self._needs.values())]
        lost = {source.key: source.uri for source in changed(needed)}
        causes: dict[str, str] = {}
        # A shard that stays damaged cannot be written again without some of its sources, so they all stay.
        while stuck := [
            path for path, keys in self._needs.items() if path not in causes and keys & lost.keys()
        ]:
            for path in stuck:
                causes[path] = next(lost[key] for key in sorted(self._needs[path]) if key in lost)
                lost = dict.fromkeys(self._needs[path], causes[path]) | lost
        # One command takes them all out, since `remove` may read the shards that stay.
        removal = shlex.join(
            ["shardmill", "remove", self._folder.uri, *sorted(self._sources[key].uri for key in lost)]
        )
        beyond = {
            path: f"It needs {cause}, which is gone or has changed. Restore either from a backup, or give up "
            f"the rows of every lost source with `{removal}`."
            for path, cause in causes.items()
        }
        if any(shard.path in beyond for shard in self._manifest.shards):
            beyond |= dict.fromkeys(self._statistics, "It can be taken again once every shard is whole.")
        for path in self._problems.keys() - {*self._needs, *self._statistics, *self._merged, *self._indexes}:
            way = _TO_REBUILD_WITH.get(path.partition("/")[0], "a spec that names the table's CSV file")
            beyond[path] = f"Restore it from a backup, or rebuild the dataset with {way}."
        return beyond

    def _mend(self, paths: Sequence[str], run_round: RunRound) -> Manifest:
        folder, base = self._folder, self._manifest
        keys = {key for path in paths for key in self._needs.get(path, ())}
        sources = [source for source in base.read_sources() if source.key in keys]
        with leased(folder, "repair") as holder, ExitStack() as stack:
            indexed = {
                name: StoredVocabulary(folder, base.vocabularies[name]).indexed_again(holder.id)
                for name in self._indexes.values()
            }
            merged = None if self._merged or sources else base.merged
            mended = base.but(vocabularies=base.vocabularies | indexed, merged=merged)
            proven = (
                stack.enter_context(reconverted(folder, mended, sources, run_round)) if sources else _NOTHING
            )
            mended = _with_files_of(holder, mended, proven)
            if self._statistics.intersection(paths):
                mended = version_statistics.retaken(holder, mended, self._statistics)
            self._restore_in_place(paths, proven)

            def change(previous: Manifest | None) -> Manifest:
                if previous is None or previous.version != base.version:
                    raise ConflictError("Another version was published during the repair. Run it again.")
                notes = (f"Replaces damaged files of version {base.version}: {len(paths):,}.",)
                return mended.but(**versions.stamp(previous, "compact") | {"repair": True, "notes": notes})

            manifest = versions.commit(folder, change)
        assert manifest
        return manifest

    def _restore_in_place(self, paths: Collection[str], proven: Proven) -> None:
        """Put back each damaged shard that came out byte for byte the same, for older versions to use."""
        store, folder = self._folder.store, self._folder
        twins = {(shard.bytes, shard.crc32c): shard for shard in (*proven.shards, *proven.samples)}
        for shard in (*self._manifest.shards, *self._manifest.samples):
            if shard.path in paths and (twin := twins.get((shard.bytes, shard.crc32c))):
                store.put(folder / shard.path, folder.read_file(twin))
                if shard.index and shard.index.path in paths:
                    self._index_again(shard)


def _with_files_of(holder: Build, manifest: Manifest, proven: Proven) -> Manifest:
    """Swap the shards and the other files of some sources for new ones. Their statistics still hold."""
    again: Mapping[str, Source] = {source.key: source for source in proven.sources}

    def swapped(old: Sequence[Shard], new: Sequence[Shard], *, sample: bool) -> tuple[Shard, ...]:
        staying = (shard for shard in old if shard.sources.keys() - again.keys())
        kept = (
            rewrite(holder, manifest, [shard], leave_out=again, sample=sample)
            if shard.sources.keys() & again
            else shard
            for shard in staying
        )
        return (*kept, *new)

    sources = (
        s.but(**{name: getattr(again[s.key], name) for name in ("rejects", "counts", "claims", "events")})
        if s.key in again
        else s
        for s in manifest.read_sources()
    )
    return in_source_order(
        holder,
        manifest.but(
            sources=tuple(sources),
            shards=swapped(manifest.shards, proven.shards, sample=False),
            samples=swapped(manifest.samples, proven.samples, sample=True),
        ),
    )

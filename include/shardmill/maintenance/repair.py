"""Repair: mend what `verify` finds, as far as that can be done without inventing or dropping a row."""

import shlex
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from shardmill.build.lookup_tables import read_again
from shardmill.build.workers.local import run_locally
from shardmill.catalog import version_statistics, versions
from shardmill.catalog.builds import Build, leased
from shardmill.catalog.damage import damaged_among, damaged_files, indexed_files, miscounts
from shardmill.catalog.folder import Folder
from shardmill.catalog.rewriting import without_rows
from shardmill.catalog.scan import pieces_of
from shardmill.catalog.source_order import in_source_order
from shardmill.catalog.sources import changed
from shardmill.catalog.tags import tags
from shardmill.documents import File
from shardmill.errors import ConflictError, FormatError, PermanentError, UsageError
from shardmill.format.manifest import Manifest, Shard
from shardmill.format.receipts import Proven
from shardmill.format.sources import Source
from shardmill.maintenance import bookkeeping
from shardmill.maintenance.bookkeeping import Fault
from shardmill.maintenance.reconvert import RunRound, reconverted
from shardmill.maintenance.verify import violations
from shardmill.messages import few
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

    def dealt_with(faults: Iterable[Fault]) -> Iterator[Fault]:
        for fault in faults:
            if fault.mend and not dry_run:
                fault.mend()
            yield fault

    # Dead builds come first, since deleting them makes room on a full disk.
    yield from dealt_with(bookkeeping.dead_builds(folder))
    yield from dealt_with(bookkeeping.faults(folder, with_builds=True))
    number = versions.newest_number(folder)
    copy = versions.copy_of(folder, number) if dry_run else None
    if not (manifest := versions.find_readable(folder, number) or (copy and copy.manifest)):
        return
    if not dry_run:
        versions.mend_latest(folder, manifest)
    of_side_files = list(bookkeeping.side_file_faults(folder, manifest))
    yield from dealt_with(of_side_files)
    if all(fault.mend for fault in of_side_files):  # or else the other files cannot be listed
        problems = damaged_files(folder, manifest, deep=deep)
        for twin in (twin for file in manifest.side_files() for twin in file.copies()):
            problems.pop(twin.path, None)  # a dry run has reported it, and left it
        if wrong := list(miscounts(manifest)):
            yield from (Fault(problem, "Rebuild the dataset.", by_hand=REBUILD) for problem in wrong)
        elif problems:
            yield from dealt_with(_in_place(folder, manifest, problems))
            yield from _Damage(folder, manifest, problems).repair(dry_run, run_round)
        elif deep:
            yield from violations(folder, manifest)
    yield from _lost_to_tags(folder, manifest)


def _in_place(folder: Folder, manifest: Manifest, problems: dict[str, str]) -> Iterator[Fault]:
    """Take out of `problems` the files that come out byte for byte the same, and so need no new version."""
    for shard in (*manifest.shards, *manifest.samples):
        if shard.index and shard.index.path in problems and shard.path not in problems:
            mend = partial(_index_again, folder, manifest, shard)
            yield Fault(problems.pop(shard.index.path), "The index is made again from its shard.", mend)
    for name, table in manifest.lookups.items():
        if (path := table.file.path) in problems and (data := read_again(folder, manifest, name)):
            remedy = f"The table of lookups.{name} is read again from its files."
            yield Fault(problems.pop(path), remedy, partial(folder.store.put, folder / path, data))


def _index_again(folder: Folder, manifest: Manifest, shard: Shard) -> None:
    assert shard.index
    index = ShardFormat.of(manifest).index(shard, next(pieces_of(folder, [shard])))
    folder.store.put(folder / shard.index.path, index)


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
    """The damaged files that only a new version can replace, and what each can be made again from."""

    def __init__(self, folder: Folder, manifest: Manifest, problems: Mapping[str, str]) -> None:
        self._folder, self._manifest, self._problems = folder, manifest, problems
        self._sources = {source.key: source for source in manifest.read_sources()}
        sources = self._sources.values()
        self._statistics = self._damaged([manifest.statistics, *(source.statistics for source in sources)])
        tails = (source.events.tail for source in sources if source.events)
        self._copies = {
            path: index
            for index in filter(None, (manifest.merged, *tails))
            for path in self._damaged(self._with_files([index]))
        }
        """The files that only copy those of sources, to save reading. With each goes its index."""
        self._unindexed = {
            path: name
            for name, one in manifest.vocabularies.items()
            for path in self._damaged([one.index])
            if not self._damaged([one.values])
        }
        """The vocabularies that lack only their indexes, by the paths of those."""
        self._needs = {
            path: set(shard.sources)
            for shard in (*manifest.shards, *manifest.samples)
            for path in self._damaged(shard.files())
        }
        """The ids of the sources that must be converted again, by path."""
        for source in sources:
            own = self._damaged(self._with_files(source.indexes)) - self._copies.keys()
            self._needs |= {path: {source.key} for path in own}

    def _damaged(self, files: Iterable[File | None]) -> set[str]:
        return {file.path for file in files if file and file.path in self._problems}

    def _with_files(self, indexes: Sequence[File]) -> list[File]:
        return [*indexes, *indexed_files(self._folder, indexes)]

    def repair(self, dry_run: bool, run_round: RunRound) -> Iterator[Fault]:
        beyond = self._beyond_repair()
        mendable = [path for path in self._problems if path not in beyond]
        try:
            if mendable and not dry_run:
                self._mend(mendable, run_round)
        except PermanentError as error:
            beyond |= dict.fromkeys(mendable, f"{error} Restore it from a backup, or rebuild the dataset.")
        for path, problem in self._problems.items():
            if path in beyond:
                by_hand = NEW_VOCABULARY if path.startswith("vocabularies/") else REBUILD
                yield Fault(problem, beyond[path], by_hand=by_hand)
            else:
                remedy = f"{self._remedy(path)}, into version {self._manifest.version + 1}."
                yield Fault(problem, remedy, mend=lambda: None)

    def _remedy(self, path: str) -> str:
        if path in self._statistics:
            return "The statistics are taken again from the shards"
        if path in self._copies:
            return "The sources' own files take its place"
        if path in self._unindexed:
            return "The index is made again from the vocabulary"
        uris = sorted(self._sources[key].uri for key in self._needs[path])
        return f"{few(uris, 1)} {'are' if uris[1:] else 'is'} converted again"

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
        derived = {*self._needs, *self._statistics, *self._copies, *self._unindexed}
        for path in self._problems.keys() - derived:
            way = _TO_REBUILD_WITH.get(path.partition("/")[0], "a spec that names the table's CSV file")
            beyond[path] = f"Restore it from a backup, or rebuild the dataset with {way}."
        return beyond

    def _mend(self, paths: Sequence[str], run_round: RunRound) -> None:
        folder, base = self._folder, self._manifest
        keys = {key for path in paths for key in self._needs.get(path, ())}
        sources = [source for source in base.read_sources() if source.key in keys]
        with leased(folder, "repair") as holder, ExitStack() as stack:
            indexed = {
                name: StoredVocabulary(folder, base.vocabularies[name]).indexed_again(holder.id)
                for name in self._unindexed.values()
            }
            given_up = {*self._copies.values(), *([base.merged] if sources else ())}
            mended = _without(base, given_up).but(vocabularies=base.vocabularies | indexed)
            proven = (
                stack.enter_context(reconverted(folder, mended, sources, run_round)) if sources else _NOTHING
            )
            mended = _with_files_of(holder, mended, proven)
            if self._statistics.intersection(paths):
                mended = version_statistics.retaken(holder, mended, self._statistics)
            self._restore_in_place(paths, proven)

            def change(previous: Manifest) -> Manifest:
                if previous.version != base.version:
                    raise ConflictError("Another version was published during the repair. Run it again.")
                notes = (f"Replaces damaged files of version {base.version}: {len(paths):,}.",)
                return versions.successor(mended, "compact", repair=True, notes=notes)

            versions.amend(folder, change)

    def _restore_in_place(self, paths: Collection[str], proven: Proven) -> None:
        """Put back each damaged shard that came out byte for byte the same, for older versions to use."""
        store, folder = self._folder.store, self._folder
        twins = {(shard.bytes, shard.crc32c): shard for shard in (*proven.shards, *proven.samples)}
        for shard in (*self._manifest.shards, *self._manifest.samples):
            if shard.path in paths and (twin := twins.get((shard.bytes, shard.crc32c))):
                store.put(folder / shard.path, folder.read_file(twin))
                if shard.index and shard.index.path in paths:
                    _index_again(folder, self._manifest, shard)


def _without(manifest: Manifest, indexes: Container[File | None]) -> Manifest:
    """Drop the merged files and the tails that have these indexes."""
    sources = (
        one.but(events=one.events.but(tail=None)) if one.events and one.events.tail in indexes else one
        for one in manifest.read_sources()
    )
    return manifest.but(
        sources=tuple(sources), merged=None if manifest.merged in indexes else manifest.merged
    )


def _with_files_of(holder: Build, manifest: Manifest, proven: Proven) -> Manifest:
    """Swap the shards and the other files of some sources for new ones. Their statistics still hold."""
    again: Mapping[str, Source] = {source.key: source for source in proven.sources}
    smaller = without_rows(holder, manifest, again)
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
            shards=smaller.shards + proven.shards,
            samples=smaller.samples + proven.samples,
        ),
    )

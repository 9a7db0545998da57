"""Sense: compare the listing with the newest version. The listing is the truth."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain

from shardmill.build import lookup_files
from shardmill.catalog import idle, versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.refusals import refusals
from shardmill.catalog.sources import as_they_are, deletion_noticed
from shardmill.catalog.waiting import set_aside
from shardmill.errors import DataError, SpecError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Refusal, spec_digest
from shardmill.format.source_lists import SourceList
from shardmill.format.sources import Source, SourceFile
from shardmill.remedies import DROP_MISSING, RETAKE, Remedy
from shardmill.sources.finished import (
    deletion_finished,
    finished,
    in_open_exports,
    rest_lacks_marker,
    with_a_job_at_work,
)
from shardmill.sources.listing import FileNames, bearing_on, matching, real_uri
from shardmill.sources.reruns import rerun_folders, reruns
from shardmill.sources.table_logs import in_logged_tables
from shardmill.spec.runners import Runner
from shardmill.spec.spec import Spec
from shardmill.storage import Entry, absolute, with_checksums


@dataclass(frozen=True)
class Request:
    """What is asked of one build, beyond its spec. None of it is kept for the next."""

    named: tuple[str, ...] = ()
    """Sources to take at once, in place of the spec's: with no quiet period, even if refused or blocked."""
    at_once: bool = False
    """Take the spec's sources with no quiet period."""
    rebuild: bool = False
    """Convert the published sources again, into one version that owes nothing to the old shards."""
    widens: bool = False
    """The rebuild is an approval's, so each published source keeps the lookup tables that it had."""
    resplit: bool = False
    """In a rebuild, divide the rows into splits as a new dataset would, so that some may change split."""
    new_vocabulary: bool = False
    """In a rebuild, forget the vocabularies, so that every value may get another id."""
    drop_missing: bool = False
    """Let a rebuild leave out the sources that are gone."""
    retake: bool = False
    """Take files that were removed or rolled back."""
    range_size: int | None = None
    workers: int | None = None
    runner: Runner | None = None
    """In place of the spec's."""
    refused: tuple[Refusal, ...] = ()
    """Files that an earlier attempt at this request refused. They stay refused, even if named."""


@dataclass(frozen=True)
class Changes:
    new: tuple[SourceFile, ...] = ()
    gone: tuple[Source, ...] = ()
    """Published sources to leave out. One that was overwritten is not here: its successor replaces it."""
    held_back: tuple[str, ...] = ()
    """Files that are left alone because they were removed or rolled back."""
    unfinished: tuple[str, ...] = ()
    """Files that may still be being written."""
    unseen: tuple[str, ...] = field(default=(), compare=False)
    """All the listed files that the version neither has nor keeps out, ready or not."""
    deleting: tuple[str, ...] = ()
    """Published files that are gone, but perhaps only because their export is being written again."""
    replacing: tuple[SourceFile, ...] = ()
    """Those of `new` that take the place of `gone`, and so are published all or not at all."""
    refused: tuple[Refusal, ...] = ()
    """For those of `new` that their folder rules out."""

    tables: Mapping[str, tuple[SourceFile, ...]] = field(default_factory=dict)
    """The files of each lookup whose table must be read, since it is new or has changed."""
    lost_tables: tuple[str, ...] = ()
    """The lookups that have no files."""
    misnamed: tuple[str, ...] = ()
    """What to say of each file that is left out because no document can hold its name."""

    def __bool__(self) -> bool:
        return bool(self.new or self.gone or self.tables)


def destination(spec: Spec) -> Folder:
    if spec.destination is None:
        raise SpecError("The spec has no destination.")
    return Folder(spec.destination)


def sense(spec: Spec) -> Changes:
    """Tell what a build would have to do.

    This is polled. So it asks for no checksum that is not listed, and reads no manifest if the listing is
    one that is known to hold nothing.
    """
    folder, tables = destination(spec), lookup_files.listed(spec)
    entries, misnamed = _listed(spec, Request(), tables)
    listing = idle.listing_sum((entry.uri, entry.generation) for entry in chain(entries, *tables.values()))
    known, is_timed = None if misnamed else idle.recalled(folder), bool(spec.sense.expect_every)
    if known and (known.listing, known.mode) == (listing, spec.mode) and (known.arrival or not is_timed):
        uris = set(known.waiting)
        waiting = [entry for entry in entries if entry.uri in uris]
        if not _not_kept_out(spec, complete := _complete(spec, Request(), waiting)):
            return Changes(held_back=known.held_back, unfinished=_uris_left(waiting, complete))
    published = versions.latest(folder)
    versions.mend_latest(folder, published)
    found = _despite(misnamed, _compare(spec, Request(), published, entries, list), spec)
    found = _with_tables(found, spec, Request(), published, tables, list)
    # A file that a link leads to can wait under a name that is not listed, which a note could not follow.
    if published and not (found or found.deleting) and {one.uri for one in entries}.issuperset(found.unseen):
        known = idle.Idle(
            guards=versions.guards_of(folder, published),
            published_spec=spec_digest(published.spec),
            mode=spec.mode,
            listing=listing,
            waiting=found.unseen,
            held_back=found.held_back,
            arrival=versions.last_arrival(folder, published) if is_timed else None,
        )
        idle.note(folder, known)
    return found


def changes(spec: Spec, request: Request, published: Manifest | None, *, to_prove: bool = True) -> Changes:
    """Pin the files that a build must convert, and find those it must leave out.

    Only files `to_prove` get checksums, since finding one can take a request for each file.
    """
    completed = with_checksums if to_prove else list
    tables = lookup_files.listed(spec)
    entries, misnamed = _listed(spec, request, tables)
    found = _despite(misnamed, _compare(spec, request, published, entries, completed), spec)
    found = _with_tables(found, spec, request, published, tables, completed)
    unseen = set(found.unseen)
    reasons = in_logged_tables([file.uri for file in found.new if file.uri in unseen])
    refused = [
        Refusal.of(file, spec.recorded(), reasons[file.uri]) for file in found.new if file.uri in reasons
    ]
    pinned = {(file.uri, file.generation) for file in found.new}
    earlier = (one for one in request.refused if (one.uri, one.generation) in pinned)
    return replace(
        found, refused=tuple({one.uri: one for one in (*earlier, *found.refused, *refused)}.values())
    )


def _compare(
    spec: Spec,
    request: Request,
    published: Manifest | None,
    entries: Sequence[Entry],
    complete_entries: Callable[[Sequence[Entry]], list[Entry]],
) -> Changes:
    sources = published.source_list if published else SourceList(())
    taken = sources.taken()
    exclusions = published.excluded if published and not request.retake else ()
    excluded = {(exclusion.uri, exclusion.generation) for exclusion in exclusions}
    known = [*taken, *sorted(excluded)]
    known = known if request.rebuild else bearing_on(entries, known)
    names = FileNames(entries, known)
    listed, seen = names.once_each(), set(known)
    held_back = tuple(entry.uri for entry in listed if (entry.uri, entry.generation) in excluded)
    unseen = [entry for entry in listed if (entry.uri, entry.generation) not in seen]
    complete = _complete(spec, request, unseen)
    present = {*taken, *((entry.uri, entry.generation) for entry in unseen)}
    ready = complete if request.named else _not_kept_out(spec, complete, present, rebuild=request.rebuild)
    gone, deleting = list[Source](), list[Source]()
    if spec.mode == "replace":
        ready = ready if len(ready) == len(unseen) else []
        absent = sources.named({uri for uri, _ in taken} - {entry.uri for entry in listed})
        if published and absent and not _deleted_for_good(spec, request, published, absent, listed, ready):
            ready, deleting = [], absent
        # An empty listing changes nothing, and a rollback holds until there is a new upload.
        elif ready or (len(absent) < len(taken) and not unseen and not (published and published.rolled_back)):
            gone = absent
    found = Changes(
        new=tuple(map(_pinned, complete_entries(ready))),
        gone=tuple(gone),
        held_back=held_back,
        unfinished=_uris_left(unseen, complete),
        unseen=tuple(entry.uri for entry in unseen),
        deleting=tuple(source.uri for source in deleting),
    )
    found = _without_doubles(found, sources, names)
    if spec.mode == "append":
        found = _with_reruns(found, spec, sources, rebuild=request.rebuild)
    if request.rebuild:
        found = _without_doubles(_with_published(found, sources, request), sources, names)
    return found


def _with_tables(
    found: Changes,
    spec: Spec,
    request: Request,
    published: Manifest | None,
    listed: Mapping[str, Sequence[Entry]],
    complete_entries: Callable[[Sequence[Entry]], list[Entry]],
) -> Changes:
    """Add the lookup tables that must be read. While one is being written, the uploads wait for it."""
    if not (listed and (published or found)):
        return found
    tables = lookup_files.compare(spec, listed, published, retake=request.retake, rebuild=request.rebuild)
    held_back, unmarked = (*found.held_back, *tables.held_back), spec.but(sense=spec.sense.but(marker=None))
    for fresh in tables.to_read.values():
        if unfinished := _uris_left(fresh, _complete(unmarked, request, fresh)):
            unseen = (*found.unseen, *unfinished)
            return Changes(held_back=held_back, unfinished=(*found.unfinished, *unfinished), unseen=unseen)
    pinned = {name: tuple(map(_pinned, complete_entries(listed[name]))) for name in tables.to_read}
    return replace(found, tables=pinned, held_back=held_back, lost_tables=tuple(tables.lost))


def _complete(spec: Spec, request: Request, entries: Sequence[Entry]) -> list[Entry]:
    """Pick the files whose writer is done. Even when asked for at once, half an export is not taken."""
    if not (request.named or request.at_once):
        entries = finished(entries, spec.sense, one_table=spec.mode == "replace")
    named = set(map(absolute, request.named))
    waiting = in_open_exports([entry for entry in entries if entry.uri not in named])
    return [entry for entry in entries if entry not in waiting]


def _deleted_for_good(
    spec: Spec,
    request: Request,
    published: Manifest,
    absent: Sequence[Source],
    listed: Sequence[Entry],
    ready: Sequence[Entry],
) -> bool:
    """Tell whether `replace` may leave out the sources that are not listed."""
    deleted = [source.uri for source in absent]
    if request.named and set(map(absolute, request.named)).issuperset(entry.uri for entry in listed):
        return True
    if with_a_job_at_work(deleted):
        return False
    if request.named or request.at_once:
        return bool(ready) or not rest_lacks_marker(deleted, listed, spec.sense.marker)
    return deletion_finished(
        deleted,
        listed,
        ready,
        spec.sense,
        published_at=published.created_at.timestamp(),
        first_noticed=cache(lambda: deletion_noticed(destination(spec), (one.key for one in absent))),
    )


def _with_reruns(found: Changes, spec: Spec, sources: SourceList, *, rebuild: bool) -> Changes:
    """Let the new files of a folder that was written again replace its old ones, or else refuse them."""
    if spec.rerun == "add" or (rebuild and not spec.rerun):  # a rebuild asks about each file that is gone
        return found
    for rerun in reruns(found.new, sources):
        if rerun.vanished or not spec.rerun:
            remedy = "set rerun: replace, so that the new rows take the place of the old"
            remedies = []
            if rerun.vanished:  # a year of cleared uploads looks the same, and must not be dropped unasked
                remedy = "remove the old files from the dataset"
                remedies = [Remedy("remove", destination(spec).uri, (f"{rerun.folder}/*",))]
            reason = DataError(
                f"{rerun.folder} has new files, and the published ones are gone. If it was written again, "
                f"{remedy}. If the old files were only cleared away, set rerun: add. If each job writes the "
                "whole table, set mode: replace.",
                *remedies,
            )
            basis = rerun.deleted[0].uri, rerun.deleted[0].generation
            refused = (Refusal.of(file, spec.recorded(), reason).but(rests_on=basis) for file in rerun.new)
            found = replace(found, refused=(*found.refused, *refused))
        elif sum(rerun.folder in rerun_folders(uri) for uri in found.unseen) > len(rerun.new):
            found = replace(found, new=tuple(file for file in found.new if file not in rerun.new))
        else:
            gone = (*found.gone, *(source for source in rerun.deleted if source not in found.gone))
            found = replace(found, gone=gone, replacing=(*found.replacing, *rerun.new))
    return found


def _uris_left(entries: Sequence[Entry], without: Sequence[Entry]) -> tuple[str, ...]:
    return tuple(sorted(entry.uri for entry in set(entries) - set(without)))


def _despite(misnamed: Sequence[str], found: Changes, spec: Spec) -> Changes:
    """Let other uploads pass files whose refusal cannot be recorded. A run with no others fails for them."""
    if misnamed and (not found or spec.mode == "replace"):
        raise DataError(misnamed[0])
    return replace(found, misnamed=tuple(misnamed))


def _listed(
    spec: Spec, request: Request, tables: Mapping[str, Sequence[Entry]]
) -> tuple[list[Entry], list[str]]:
    """List the sources' files. Also says what is wrong with each whose name cannot be stored.

    A lookup's file is no upload, unless a source names just that file, or is the lookup's own.
    """
    if not (request.named or spec.source or request.rebuild):
        raise SpecError("There is no source: name one, or set source in the spec.")
    listed, misnamed = [], []
    for pattern in request.named or spec.source:
        if not pattern:  # as from an unset variable, which must not mean the current folder
            raise UsageError("The name of a source is empty.")
        entries = matching(absolute(pattern), spec.destination and absolute(spec.destination))
        for name in (name for name in tables if absolute(pattern) not in spec.lookups[name].source):
            of_table = {entry.uri for entry in tables[name]} - {absolute(pattern)}
            entries = [entry for entry in entries if entry.uri not in of_table]
        if request.named and not entries:
            if spec.destination and f"{absolute(pattern)}/".startswith(f"{absolute(spec.destination)}/"):
                raise UsageError(
                    f"The source {pattern} is in the dataset's own folder, where no file is an upload. "
                    "Choose another destination."
                )
            raise UsageError(f"There is no file at {pattern}.")
        for entry in entries:
            if re.search("[\ud800-\udfff]", entry.uri):
                misnamed.append(
                    f"The name of {entry.uri!a} is not UTF-8, so a manifest cannot hold it. Rename it."
                )
            else:
                listed.append(entry)
    return listed, misnamed


def _not_kept_out(
    spec: Spec,
    ready: list[Entry],
    present: Container[tuple[str, str]] | None = None,
    *,
    rebuild: bool = False,
) -> list[Entry]:
    """Leave out the files that a gate has set aside, and those that were refused, which a rebuild takes.

    A refusal that rests on another file is over once that is not among the `present` ones.
    """
    if not ready:
        return ready
    folder, current = destination(spec), spec_digest(spec.recorded())
    kept_out = set_aside(folder, spec, rebuild=rebuild, has_changed=partial(lookup_files.has_changed, spec))
    if not rebuild:
        kept_out |= {
            (refusal.uri, refusal.generation)
            for refusal in refusals(folder)
            if refusal.spec == current
            if not refusal.rests_on or present is None or refusal.rests_on in present
        }
    return [entry for entry in ready if (entry.uri, entry.generation) not in kept_out]


def _pinned(entry: Entry) -> SourceFile:
    return SourceFile(
        uri=entry.uri,
        generation=entry.generation,
        bytes=entry.size,
        crc32c=entry.crc32c,
        other_checksum=entry.other_checksum,
    )


def _without_doubles(found: Changes, sources: SourceList, names: FileNames) -> Changes:
    """Convert a file once even if it was published under several names, and drop the other names' rows."""
    new: dict[str, SourceFile] = {}
    for file in found.new:
        new.setdefault(real_uri(file.uri), file)
    others = {uri for real, file in new.items() for uri in names.known_as(real, file.generation)}
    others -= {file.uri for file in (*new.values(), *found.gone)}
    return replace(found, new=tuple(new.values()), gone=(*found.gone, *sources.named(others)))


def _with_published(found: Changes, sources: SourceList, request: Request) -> Changes:
    superseded = {file.uri for file in (*found.new, *found.gone)}
    kept = [source for source in sources.read() if source.uri not in superseded]
    intact, missing = [], []
    for source, entry in zip(kept, as_they_are(kept), strict=True):
        if entry:
            intact.append(_pinned(entry))
        else:
            missing.append(source)
    if missing and not request.drop_missing:
        names = "".join(f"\n  {source.uri}" for source in missing)
        raise DataError(
            f"A rebuild needs every source, and these are gone or have changed:{names}\n"
            "Name a changed one to take it as it is now (retake it if it was rolled back), "
            "or leave them out.",
            RETAKE,
            DROP_MISSING,
        )
    if missing and not (intact or found.new):
        raise DataError("Every source is gone, so a rebuild would leave no rows.")
    return replace(found, new=(*intact, *found.new), gone=(*found.gone, *missing))

"""Remove: a new version without the rows of some sources."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from shardmill.build.driver import ATTEMPTS, prove
from shardmill.build.plan import draft_of, store
from shardmill.build.publish import publish
from shardmill.build.sense import Changes, Request
from shardmill.build.workers.local import run_locally
from shardmill.catalog import versions
from shardmill.catalog.builds import leased
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import Confirmation, confirmed
from shardmill.catalog.rewriting import excluding, without_sources
from shardmill.errors import ConflictError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.format.sources import Source
from shardmill.remedies import SHOW
from shardmill.schema import text_columns
from shardmill.schema.specs import parse_spec
from shardmill.spec.runners import LocalRunner
from shardmill.spec.spec import Spec
from shardmill.storage import absolute


def remove(folder: Folder, patterns: Sequence[str], confirmation: Confirmation | None = None) -> Manifest:
    """Publish a version without some sources. They are not sensed back in, unless they are overwritten.

    Sources whose duplicates or history they decide are converted again, on this machine.
    """
    newest = versions.resolve(folder)
    if _is_removal_of(newest, patterns):  # as when a run is killed after its commit, and started again
        versions.mend_latest(folder, newest)
        return newest
    for _ in range(ATTEMPTS - 1):
        with suppress(ConflictError):
            return _remove(folder, patterns, confirmation)
    return _remove(folder, patterns, confirmation)


def check_removable(folder: Folder, newest: Manifest, patterns: Sequence[str]) -> None:
    """Raise if a removal is known to fail, as when a source that it must convert again is gone."""
    if _needs_converting(newest, leaving := _leaving(newest, patterns)):
        _planned(_spec_of(folder, newest), newest, leaving, unpack=False)


def _remove(folder: Folder, patterns: Sequence[str], confirmation: Confirmation | None) -> Manifest:
    with leased(folder, "remove") as holder:

        def change(previous: Manifest) -> Manifest | None:
            leaving = _leaving(previous, patterns)
            if _needs_converting(previous, leaving):
                return None
            smaller = without_sources(holder, previous, leaving)
            smaller = versions.successor(smaller, "remove", excluded=excluding(previous, leaving))
            return confirmed(text_columns.without_departed(smaller), confirmation)

        return versions.amend(folder, change) or _by_converting(folder, patterns, confirmation)


def _needs_converting(manifest: Manifest, leaving: Mapping[str, Source]) -> bool:
    return bool(manifest.dependents(leaving)) or any(source.events for source in leaving.values())


def _spec_of(folder: Folder, manifest: Manifest) -> Spec:
    return parse_spec(manifest.spec | {"destination": folder.uri}, folder=folder)


def _planned(spec: Spec, newest: Manifest, leaving: Mapping[str, Source], *, unpack: bool) -> Plan:
    gone = Changes(gone=tuple(leaving.values()))
    drafted = draft_of(spec, Request(runner=LocalRunner()), newest, gone, unpack=unpack)
    assert drafted
    return drafted.plan.but(removes=True)


def _by_converting(folder: Folder, patterns: Sequence[str], confirmation: Confirmation | None) -> Manifest:
    newest = versions.latest_for_writing(folder)
    assert newest
    spec = _spec_of(folder, newest)
    planned = _planned(spec, newest, _leaving(newest, patterns), unpack=True)
    if confirmation:  # a build that another version's sources overtake is not published, but planned again
        confirmation.check(newest.version)
        planned = planned.but(notes=(*planned.notes, confirmation.note))
    build = store(planned, spec, newest, in_one_process=True)
    prove(build, run_locally)
    if (manifest := publish(build, run=confirmation.run if confirmation else None).manifest) is None:
        raise ConflictError("Another version was published meanwhile. Run again.")
    return manifest


def _is_removal_of(manifest: Manifest, patterns: Sequence[str]) -> bool:
    if manifest.made_by != "remove":
        return False
    present, removed = [s.uri for s in manifest.read_sources()], [one.uri for one in manifest.excluded]
    return all(_matching(removed, one) and not _matching(present, one) for one in patterns)


def _leaving(manifest: Manifest, patterns: Sequence[str]) -> dict[str, Source]:
    """Find, by id, the sources that the patterns name. Each must name one at least."""
    sources, leaving = {source.uri: source for source in manifest.read_sources()}, dict[str, Source]()
    for pattern in patterns:
        if not (uris := _matching(sources, pattern)):
            raise UsageError(f"Version {manifest.version} has no source {absolute(pattern)}.", SHOW)
        leaving |= {sources[uri].key: sources[uri] for uri in uris}
    return leaving


def _matching(uris: Collection[str], pattern: str) -> list[str]:
    wanted = absolute(pattern)
    return [wanted] if wanted in uris else [uri for uri in uris if fnmatchcase(uri, wanted)]

"""Remove: a new version without the rows of some sources."""

from collections.abc import Sequence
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
from shardmill.catalog.rewriting import excluding, without_sources
from shardmill.errors import ConflictError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source
from shardmill.remedies import SHOW
from shardmill.schema import text_columns
from shardmill.schema.specs import parse_spec
from shardmill.spec.runners import LocalRunner
from shardmill.storage import absolute


def remove(folder: Folder, patterns: Sequence[str]) -> Manifest:
    """Publish a version without some sources. They are not sensed back in, unless they are overwritten.

    Sources whose duplicates or history they decide are converted again, on this machine.
    """
    newest = versions.resolve(folder)
    if _is_removal_of(newest, patterns):  # as when a run is killed after its commit, and started again
        versions.mend_latest(folder, newest)
        return newest
    for _ in range(ATTEMPTS - 1):
        with suppress(ConflictError):
            return _remove(folder, patterns)
    return _remove(folder, patterns)


def _remove(folder: Folder, patterns: Sequence[str]) -> Manifest:
    with leased(folder, "remove") as holder:

        def change(previous: Manifest | None) -> Manifest | None:
            assert previous
            leaving = _leaving(previous, patterns)
            if previous.dependents(leaving) or any(source.events for source in leaving.values()):
                return None
            smaller = without_sources(holder, previous, leaving)
            stamp = versions.stamp(previous, "remove")
            return text_columns.without_departed(smaller.but(**stamp, excluded=excluding(previous, leaving)))

        return versions.commit(folder, change) or _by_converting(folder, patterns)


def _by_converting(folder: Folder, patterns: Sequence[str]) -> Manifest:
    newest = versions.latest_for_writing(folder)
    assert newest
    spec = parse_spec(newest.spec | {"destination": folder.uri}, folder=folder)
    gone = tuple(_leaving(newest, patterns).values())
    drafted = draft_of(spec, Request(runner=LocalRunner()), newest, Changes(gone=gone))
    assert drafted
    build = store(drafted.plan.but(removes=True), spec, newest, in_one_process=True)
    prove(build, run_locally)
    if (manifest := publish(build).manifest) is None:
        raise ConflictError("Another version was published meanwhile. Run again.")
    return manifest


def _is_removal_of(manifest: Manifest, patterns: Sequence[str]) -> bool:
    if manifest.made_by != "remove":
        return False
    present, removed = [s.uri for s in manifest.read_sources()], [one.uri for one in manifest.excluded]
    return all(_matching(removed, one) and not _matching(present, one) for one in patterns)


def _leaving(manifest: Manifest, patterns: Sequence[str]) -> dict[str, Source]:
    return {source.key: source for pattern in patterns for source in _named(manifest, pattern)}


def _named(manifest: Manifest, pattern: str) -> list[Source]:
    uris = _matching([source.uri for source in manifest.read_sources()], pattern)
    if not uris:
        raise UsageError(f"Version {manifest.version} has no source {absolute(pattern)}.", SHOW)
    return manifest.source_list.named(uris)


def _matching(uris: Sequence[str], pattern: str) -> list[str]:
    wanted = absolute(pattern)
    return [wanted] if wanted in uris else [uri for uri in uris if fnmatchcase(uri, wanted)]

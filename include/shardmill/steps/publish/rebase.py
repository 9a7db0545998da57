"""Whether a build can still be published after another version got in first."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.catalog import versions
from shardmill.catalog.builds import Build
from shardmill.documents.manifest import Manifest, Source
from shardmill.documents.plans import fingerprint
from shardmill.errors import ConflictError

_SHAPE = ("layout", "compression", "block_rows", "columns", "inputs", "vectors", "splitting")


class StaleBuildError(ConflictError):
    """A newer version has made a build's ids or duplicates out of date. It must be converted again."""


def is_stale(build: Build, winner: Manifest) -> bool:
    """Tell whether the winner changed the vocabularies or sources that a build's ids or keys rest on."""
    if not (build.plan.recipe.counting or build.plan.recipe.unique):
        return False
    base = versions.find_readable(build.folder, build.plan.base)
    return (_footing(base) if base else ({}, {})) != _footing(winner)


def _footing(manifest: Manifest) -> tuple[object, object]:
    claims = {s.key: s.claims and (s.rank, s.claims.key, s.claims.lost_to) for s in manifest.sources}
    return manifest.vocabularies, claims


def rebased(build: Build, shape: Mapping[str, Any], ours: Sequence[Source], winner: Manifest) -> list[Source]:
    """List the sources that are still to be added, or raise if the build cannot follow the winner.

    `shape` has the manifest fields that the build would set.
    """
    plan, base = build.plan, versions.find_readable(build.folder, build.plan.base)
    before = {source.key for source in base.sources} if base else set()
    fresh = {source.uri: source.key for source in winner.sources if source.key not in before}
    excluded = {(e.uri, e.generation) for e in set(winner.excluded) - set(base.excluded if base else ())}
    agreeable = [_comparable(shape), base and _comparable(dict(base))]
    only_discards = not plan.base and winner.made_by == "discard" and not winner.sources
    conflicts = {
        "the columns or the spec": _comparable(dict(winner)) not in agreeable and not only_discards,
        "the sources": plan.takes_all and {source.key for source in winner.sources} != before,
        "one of its files": any(fresh.get(source.uri, source.key) != source.key for source in ours),
        "the vocabularies": not plan.recipe.counting
        and winner.vocabularies != (base.vocabularies if base else {}),
        "the excluded files": any((source.uri, source.generation) in excluded for source in ours),
    }
    for what, changed in conflicts.items():
        if changed:
            raise ConflictError(f"Version {winner.version} changed {what} during this build. Run again.")
    return [source for source in ours if source.uri not in fresh]


def _comparable(fields: Mapping[str, Any]) -> list[Any]:
    return [fingerprint(fields["spec"]), *(fields[name] for name in _SHAPE)]

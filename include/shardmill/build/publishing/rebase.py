"""Whether a build can still be published after another version got in first."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.catalog.build_states import basis_of, shape_of
from shardmill.catalog.builds import Build
from shardmill.errors import ConflictError
from shardmill.format.manifest import Manifest
from shardmill.format.sources import Source


class StaleBuildError(ConflictError):
    """A newer version has made a build's ids or duplicates out of date. It must be converted again."""


def is_stale(build: Build, winner: Manifest) -> bool:
    """Tell whether the winner changed the vocabularies or sources that a build's ids or keys rest on."""
    if not (build.plan.recipe.counting or build.plan.recipe.unique):
        return False
    then, now = build.plan.basis, basis_of(winner, (), build.plan.recipe)
    return (then.vocabularies, then.claims) != (now.vocabularies, now.claims)


def rebased(build: Build, shape: Mapping[str, Any], ours: Sequence[Source], winner: Manifest) -> list[Source]:
    """List the sources that are still to be added, or raise if the build cannot follow the winner.

    `shape` has the manifest fields that the build would set.
    """
    plan = build.plan
    then, now = build.plan.basis, basis_of(winner, plan.files, plan.recipe)
    namesakes = winner.source_list.named([source.uri for source in ours])
    fresh = {source.uri: source.key for source in namesakes if source.key not in then.namesakes}
    excluded = set(now.excluded) - set(then.excluded)
    same_shape = now.shape == then.shape or shape_of(dict(winner)) == shape_of(shape)
    only_discards = not plan.base and winner.made_by == "discard" and not winner.source_list
    conflicts = {
        "the columns or the spec": not (same_shape or only_discards),
        "the sources": plan.takes_all and now.sources != then.sources,
        "one of its files": any(fresh.get(source.uri, source.key) != source.key for source in ours),
        "the vocabularies": not plan.recipe.counting and now.vocabularies != then.vocabularies,
        "the excluded files": any(source.key in excluded for source in ours),
    }
    for what, changed in conflicts.items():
        if changed:
            raise ConflictError(f"Version {winner.version} changed {what} during this build. Run again.")
    return [source for source in ours if source.uri not in fresh]

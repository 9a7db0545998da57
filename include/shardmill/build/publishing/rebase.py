"""Whether a build can still be published after another version got in first."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.catalog.build_states import basis_of, shape_of
from shardmill.errors import ConflictError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.format.sources import Source


def rebased(plan: Plan, shape: Mapping[str, Any], ours: Sequence[Source], newest: Manifest) -> list[Source]:
    """List the sources that are still to be added, or raise if the build cannot follow the newest version.

    `shape` has the manifest fields that the build would set.
    """
    if newest.version == plan.base:
        return list(ours)
    then, now = plan.basis, basis_of(newest, plan.files, plan.recipe)
    namesakes = newest.source_list.named([source.uri for source in ours])
    fresh = {source.uri: source.key for source in namesakes if source.key not in then.namesakes}
    new = [source for source in ours if source.uri not in fresh]
    excluded = set(now.excluded) - set(then.excluded)
    same_shape = now.shape == then.shape or shape_of(dict(newest)) == shape_of(shape)
    only_discards = not plan.base and newest.made_by == "discard" and not newest.source_list
    has_work, own_tables = bool(new or not ours), tuple(table.id for table in plan.lookups.values())
    conflicts = {
        "the columns or the spec": not (same_shape or only_discards),
        # Only a build with keys, history or ids has claims.
        "the sources": (plan.takes_all and now.sources != then.sources)
        or (has_work and now.claims != then.claims),
        "one of its files": any(fresh.get(source.uri, source.key) != source.key for source in ours),
        "the vocabularies": has_work and now.vocabularies != then.vocabularies,
        "the lookup tables": plan.rebuild and now.tables not in (then.tables, own_tables),
        "the excluded files": any(source.key in excluded for source in ours),
    }
    for what, changed in conflicts.items():
        if changed:
            raise ConflictError(f"Version {newest.version} changed {what} during this build. Run again.")
    return new

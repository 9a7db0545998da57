"""Approving a blocked build whose vocabularies or keys have been overtaken while it waited."""

from shardmill.build.plan import draft_of, store
from shardmill.build.publishing.next_version import NextVersion
from shardmill.build.publishing.rebase import is_stale, rebased
from shardmill.build.sense import Changes, Request
from shardmill.catalog import versions
from shardmill.catalog.builds import PROOF, Build
from shardmill.errors import ConflictError, DataError
from shardmill.format.receipts import Proven
from shardmill.schema.specs import parse_spec
from shardmill.spec.runners import Runner


def to_approve(blocked: Build, runner: Runner | None = None) -> Build:
    """Give the build that an approval publishes: this one, or a new one of the same pinned sources.

    A new one has yet to be proven. The approval covers it as far as the same gates fail. The blocked one
    waits until that is published, so an approval that is interrupted can be given again.
    """
    folder, plan, lease = blocked.folder, blocked.plan, blocked.lease()
    if not plan.can_go_on:
        blocked.renew("publish", "done", "Discarded.")
        again = "Run the same remove again" if plan.removes else "Convert again"
        raise DataError(
            f"Build {blocked.id} cannot be approved: another release planned it. {again}, and approve "
            "the new build if that is blocked too."
        )
    newest, proven = versions.latest_for_writing(folder), folder.find(blocked.path(PROOF), Proven)
    settlement = blocked.settlement()
    if not (newest and proven and settlement and lease) or not is_stale(blocked, newest):
        return blocked
    try:
        new = rebased(blocked, NextVersion(blocked, settlement, proven, None).shape, proven.sources, newest)
    except ConflictError:  # publishing says why it cannot be approved
        return blocked
    if not new or plan.rebuild:
        return blocked
    spec = parse_spec(plan.spec | {"destination": folder.uri}, folder=folder)
    gone = tuple(source for source in newest.read_sources() if source.key in plan.dropped)
    pinned = {file.id: file for file in plan.files}
    published = {source.key for source in newest.read_sources()}  # planning finds those that must come along
    uploads = tuple(pinned[source.key] for source in new if source.key not in published)
    drafted = draft_of(spec, Request(runner=runner), newest, Changes(uploads, gone))
    if drafted is None:
        return blocked
    build = store(drafted.plan.but(removes=plan.removes), spec, newest, in_one_process=blocked.in_one_process)
    build.renew("convert", "blocked", lease.message, lease.blocked)
    return build

"""Planning some files of a build again: those that wait for approval, and those that go on without them."""

import time
from collections.abc import Collection, Container, Sequence

from shardmill.build.plan import draft_of, store
from shardmill.build.publishing.gating import Held, blocked_error, successors
from shardmill.build.publishing.next_version import NextVersion
from shardmill.build.publishing.rebase import is_stale
from shardmill.build.sense import Changes, Request
from shardmill.catalog import versions
from shardmill.catalog.build_states import basis_of, shape_of, uploads_of
from shardmill.catalog.builds import PROOF, BlockedError, Build
from shardmill.catalog.sources import changed
from shardmill.errors import ConflictError, DataError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import spec_digest
from shardmill.format.receipts import Proven
from shardmill.schema.specs import parse_spec
from shardmill.spec.runners import Runner
from shardmill.spec.spec import Spec
from shardmill.transforms.dependents import forget_affected


def hold(build: Build, groups: Sequence[Held]) -> list[BlockedError]:
    """Store a blocked build for each group of a build's uploads. It keeps their finished work from gc."""
    plan, spec, newest = build.plan, _spec_of(build), versions.latest(build.folder)
    if plan.changed_rows:  # those were counted with the uploads that now wait
        forget_affected(build.folder, plan.base)
    errors, now, recipe = [], time.time(), (build.settlement() or plan).recipe
    ties = successors(plan)
    for group in groups:
        cuts = tuple(cut for cut in plan.cuts if cut.table.file.id in group.keys)
        own = plan.but(recipe=recipe, cuts=cuts, workers=1, again={}, required=(), refused=(), notes=())
        dropped = tuple(key for key, tied in ties.items() if tied & group.keys)
        own = own.but(dropped=dropped, missing=tuple(file for file in plan.missing if file.id in dropped))
        own = own.but(rebuild=False, retypes=False, resplit=False, new_vocabulary=False)
        waiting = store(own, spec, newest, in_one_process=build.in_one_process)
        published = newest.read_sources() if newest and (own.dropped or plan.again) else ()
        errors.append(blocked_error(waiting, group.results, own.files, published))
        waiting.record_block("publish", errors[-1], now)
    return errors


def without(build: Build, held: Collection[str], runner: Runner | None = None) -> Build | None:
    """Plan a build again without the uploads that have these ids. None if that leaves nothing to do."""
    others = {file.id for file in uploads_of(build) if file.id not in held}
    staying = {key for key, tied in successors(build.plan).items() if not tied.isdisjoint(held)}
    return _planned_again(build, others, runner, staying=staying)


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
    newest = versions.latest_for_writing(folder)
    if not lease or lease.state == "done" or plan.rebuild:
        return blocked
    if newest and versions.made_by(folder, blocked.id, plan.base, newest):
        return blocked
    now = basis_of(newest, (), plan.recipe)
    is_reshaped = bool(newest and newest.source_list and now.shape != plan.basis.shape)
    is_respecified = newest and is_reshaped and spec_digest(newest.spec) != spec_digest(plan.spec)
    if newest and (is_respecified or (plan.takes_all and now.sources != plan.basis.sources)):
        raise DataError(
            f"Build {blocked.id} cannot be approved: version {newest.version} has changed what it was built "
            "on. Convert again."
        )
    proven, settlement = folder.find(blocked.path(PROOF), Proven), blocked.settlement()
    if proven and settlement:
        shape = shape_of(NextVersion(blocked, settlement, proven, None).shape)
        if not newest or not (is_stale(blocked, newest) or (is_reshaped and shape != shape_of(dict(newest)))):
            return blocked
    keys = {file.id for file in uploads_of(blocked)}
    widens = bool(newest and wider_types(blocked, newest))
    if build := _planned_again(blocked, keys, runner, widens=widens):
        build.renew("convert", "blocked", lease.message, lease.blocked)
    return build or blocked


def wider_types(blocked: Build, newest: Manifest) -> dict[str, str]:
    """Give the types for which approving a build rebuilds the dataset, by column.

    These columns were new when its files came, and others have since given them types that may not suffice.
    """
    published = {column.name: column.type for column in newest.columns if column.bound}
    plan = blocked.plan
    own = [one for one in plan.recipe.columns if one.bound and one.name not in plan.published_columns]
    wider = {
        one.name: str(one.type) for one in own if not _holds(published.get(one.name, one.type), one.type)
    }
    return wider if wider and not plan.takes_all and not changed(newest.read_sources()) else {}


def _holds(published: str, own: str) -> bool:
    return published in (own, "string") or (published in ("float32", "float64") and own == "int64")


def _planned_again(
    build: Build,
    keys: Container[str],
    runner: Runner | None,
    *,
    staying: Container[str] = (),
    widens: bool = False,
) -> Build | None:
    """Plan the files with these ids on the newest version. Planning finds those that must come along.

    The sources with the `staying` ids are not dropped after all.
    If it `widens` a type, it is a rebuild, which ends as if all the files had been published together.
    """
    plan, spec, newest = build.plan, _spec_of(build), versions.latest_for_writing(build.folder)
    if plan.rebuild and basis_of(newest, (), plan.recipe).sources != plan.basis.sources:
        raise ConflictError("Another version changed the sources during this rebuild. Run again.")
    published = newest.source_list.named([file.uri for file in plan.files]) if newest else []
    taken = set() if plan.rebuild else {source.key for source in published}
    files = tuple(file for file in plan.files if file.id in keys and file.id not in taken)
    leaving = newest.read_sources() if newest and plan.dropped else ()
    gone = tuple(source for source in leaving if source.key in plan.dropped and source.key not in staying)
    if not (files or gone):
        return None
    if newest and widens:
        leave = {file.uri for file in (*files, *gone)}
        files = (*(one.file_only() for one in newest.read_sources() if one.uri not in leave), *files)
    tables = {name: one.sources for name, one in plan.lookups.items() if _brings_table(build, name, newest)}
    replacing = tuple(file for file in files if gone and not plan.rebuild and file.uri in plan.required)
    request = Request(
        runner=runner,
        rebuild=plan.rebuild or widens,
        resplit=plan.resplit,
        new_vocabulary=plan.new_vocabulary,
    )
    drafted = draft_of(spec, request, newest, Changes(files, gone, replacing=replacing, tables=tables))
    assert drafted
    return store(drafted.plan.but(removes=plan.removes), spec, newest, in_one_process=build.in_one_process)


def _brings_table(build: Build, name: str, newest: Manifest | None) -> bool:
    """Tell whether a build has a lookup's table that is not published, nor replaced by a later one."""
    if not newest or name not in newest.lookups:
        return True
    own, published = build.plan.lookups[name], newest.lookups[name]
    return own != published and published.id in build.plan.basis.tables


def _spec_of(build: Build) -> Spec:
    spec = parse_spec(build.plan.spec | {"destination": build.folder.uri}, folder=build.folder)
    return spec.with_defaults(path_columns=build.plan.settings.path_columns)

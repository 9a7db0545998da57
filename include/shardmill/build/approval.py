"""Planning some files of a build again: those that wait for approval, and those that go on without them."""

import time
from collections.abc import Collection, Container, Sequence
from contextlib import suppress

from shardmill.build.plan import draft_of, store
from shardmill.build.publishing.gating import Held, blocked_error, successors
from shardmill.build.publishing.next_version import NextVersion
from shardmill.build.sense import Changes, Request
from shardmill.catalog import versions
from shardmill.catalog.approvals import withdrawn
from shardmill.catalog.build_states import basis_of, uploads_of
from shardmill.catalog.builds import BlockedError, Build
from shardmill.catalog.sources import changed
from shardmill.errors import ConflictError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan, spec_digest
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
        raise withdrawn(blocked, "another release planned it")
    newest = versions.latest_for_writing(folder)
    if not (lease and lease.blocked) or lease.state == "done":
        return blocked
    if newest and versions.made_by(folder, blocked.id, plan.base, newest):
        return blocked
    if upcoming := NextVersion.find(blocked):
        with suppress(ConflictError):
            upcoming.sources_after(newest)
            return blocked
    keys = {file.id for file in uploads_of(blocked)} - set(plan.basis.namesakes if plan.widens else ())
    if not (newest and _has_lost_its_basis(plan, keys, newest)):
        widens = plan.widens or bool(newest and wider_types(blocked, newest))
        if build := _planned_again(blocked, keys, runner, widens=widens):
            build.renew("convert", "blocked", lease.blocked.message, lease.blocked)
            return build
        if not upcoming:  # its files are published, as publishing it will find
            return blocked
    raise withdrawn(blocked, "a later version has changed what it was built on")


def _has_lost_its_basis(plan: Plan, keys: set[str], newest: Manifest) -> bool:
    """Tell whether planning the files with these ids again would undo what was decided since."""
    then, now = plan.basis, basis_of(newest, plan.files, plan.recipe)
    is_reshaped = bool(newest.source_list) and now.shape != then.shape
    return (
        (is_reshaped and spec_digest(newest.spec) != spec_digest(plan.spec))
        or (plan.takes_all and not plan.widens and now.sources != then.sources)
        or not keys.isdisjoint(set(now.excluded) - set(then.excluded))
    )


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
    If it `widens` a type, it is a rebuild that nobody asked for, in which old rows keep their lookup tables.
    """
    plan, spec, newest = build.plan, _spec_of(build), versions.latest_for_writing(build.folder)
    rebuild = plan.rebuild and not plan.widens
    if rebuild and basis_of(newest, (), plan.recipe).sources != plan.basis.sources:
        raise ConflictError("Another version changed the sources during this rebuild. Run again.")
    published = newest.source_list.named([file.uri for file in plan.files]) if newest else []
    taken = set() if rebuild else {source.key for source in published}
    files = tuple(file for file in plan.files if file.id in keys and file.id not in taken)
    leaving = newest.read_sources() if newest and plan.dropped else ()
    gone = tuple(source for source in leaving if source.key in plan.dropped and source.key not in staying)
    if not (files or gone):
        return None
    if newest and widens:
        leave = {file.uri for file in (*files, *gone)}
        files = (*(one.file_only() for one in newest.read_sources() if one.uri not in leave), *files)
    brought = (name for name in plan.lookups if not widens and _brings_table(build, name, newest))
    tables = {name: plan.lookups[name].sources for name in brought}
    replacing = tuple(file for file in files if gone and not plan.rebuild and file.uri in plan.required)
    request = Request(
        runner=runner,
        rebuild=rebuild or widens,
        widens=widens,
        resplit=plan.resplit,
        new_vocabulary=plan.new_vocabulary,
    )
    drafted = draft_of(spec, request, newest, Changes(files, gone, replacing=replacing, tables=tables))
    assert drafted
    planned = drafted.plan.but(removes=plan.removes, widens=widens)
    return store(planned, spec, newest, in_one_process=build.in_one_process)


def _brings_table(build: Build, name: str, newest: Manifest | None) -> bool:
    """Tell whether a build has a lookup's table that is not published, nor replaced by a later one."""
    if not newest or name not in newest.lookups:
        return True
    own, published = build.plan.lookups[name], newest.lookups[name]
    return own != published and published.id in build.plan.basis.tables


def _spec_of(build: Build) -> Spec:
    spec = parse_spec(build.plan.spec | {"destination": build.folder.uri}, folder=build.folder)
    return spec.with_defaults(path_columns=build.plan.settings.path_columns)

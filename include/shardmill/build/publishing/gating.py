"""What follows from the gates that a build fails: which uploads wait, and what an approval lets past."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from shardmill.build.publishing.examples import example
from shardmill.build.publishing.faults import Fault, Judge
from shardmill.build.publishing.next_version import NextVersion
from shardmill.catalog.builds import BlockedError, Build
from shardmill.catalog.damage import damaged_among, indexed_files
from shardmill.catalog.sources import changed
from shardmill.errors import DataError, GateError, ProofError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.format.sources import Source, SourceFile
from shardmill.messages import few
from shardmill.remedies import CONVERT_AGAIN, Remedy
from shardmill.sources.reruns import rerun_folders
from shardmill.spec.gates import VOCABULARY_CHECKS, GateResult

_MOST_RESULTS, _MOST_EXAMPLES = 200, 3
"""The failures that a manifest or a message lists, and those of each file that get a line to show them."""
_SHARED_CHECKS = ("unique", "max_dropped", *VOCABULARY_CHECKS)


def check_approvable(upcoming: NextVersion, new: Sequence[Source]) -> None:
    """Raise if a blocked build's uploads or its own files have changed in the days that it waited."""
    if gone := changed(new):
        raise DataError(
            f"{gone[0].uri} has been overwritten or deleted since a gate blocked it, so that build is "
            "discarded. Convert again to take the uploads as they are now.",
            CONVERT_AGAIN,
        )
    build, proven = upcoming.build, upcoming.proven
    indexes = [index for source in new for index in source.indexes]
    indexed = [*indexes, *indexed_files(build.folder, indexes)]
    of_ids = [file for one in upcoming.settlement.recipe.vocabularies.values() for file in one.files()]
    for problem in damaged_among(build.folder, [*proven.shards, *proven.samples, *indexed, *of_ids]).values():
        raise ProofError(f"Nothing was published: {problem} Convert again, and approve that build.")


@dataclass(frozen=True)
class Held:
    """Uploads that wait for one decision, and the gates that they fail."""

    keys: frozenset[str]
    results: tuple[GateResult, ...]


class SomeBlockedError(GateError):
    """Gates blocked some of a build's uploads, which can wait while the others go on."""

    held: Sequence[Held] = ()


def gated(
    upcoming: NextVersion,
    manifest: Manifest,
    previous: Manifest | None,
    new: Sequence[Source],
    *,
    approve: bool,
) -> Manifest:
    """Give a version its gates' results, or raise if a gate blocks it.

    `manifest` has the rows of the `new` sources, and would follow `previous`.
    """
    build = upcoming.build
    if not build.plan.settings.gates:
        return manifest
    judge = Judge(upcoming, manifest, previous, new)
    faults = judge.faults()
    failed = [result for fault in faults for result in fault.results]
    blocking = [Fault(one.files, own) for one in faults if (own := tuple(r for r in one.results if r.blocks))]
    uploads = [source for source in new if source.key not in build.plan.again]
    unpublished = [source for source in uploads if source.key not in judge.rebuilt]
    if blocking and not (approve and _were_shown(build, _names(failed, unpublished))):
        blocking = [_with_examples(upcoming, fault) if fault.files else fault for fault in blocking]
        if not approve and (held := _to_hold(build.plan, manifest, previous, blocking, uploads)):
            error = SomeBlockedError("Gates blocked some of the uploads.")
            error.held = held
            raise error
        results = [result for fault in blocking for result in fault.results]
        raise blocked_error(build, results, new, previous.read_sources() if previous else ())
    for fault in blocking:
        for key in (file.key for file in fault.files):
            names = (*judge.approvals.get(key, ()), *(result.name for result in fault.results))
            judge.approvals[key] = tuple(dict.fromkeys(names))
    results = [*failed[:_MOST_RESULTS], *judge.passed({result.name for result in failed})]
    return manifest.but(gates=tuple(results), approved=bool(blocking), approvals=judge.approvals)


def _with_examples(upcoming: NextVersion, fault: Fault) -> Fault:
    line = partial(example, upcoming.build, upcoming.settlement.recipe, fault.files[0])
    first, others = fault.results[:_MOST_EXAMPLES], fault.results[_MOST_EXAMPLES:]
    return Fault(fault.files, (*(one.but(example=line(one)) for one in first), *others))


def _to_hold(
    plan: Plan,
    manifest: Manifest,
    previous: Manifest | None,
    faults: Sequence[Fault],
    uploads: Sequence[Source],
) -> list[Held]:
    """Group the uploads that must wait. There are no groups if the build can only wait as a whole."""
    if plan.settings.mode == "replace" or (plan.takes_all and not plan.rebuild):
        return []
    keys, ties = frozenset(one.key for one in uploads), set(successors(plan).values())
    rebuilt = set(plan.required if plan.rebuild else ())
    overwritten = previous.source_list.named([one.uri for one in uploads]) if previous and plan.again else ()
    causes = frozenset(one.key for one in uploads if any(one.uri == old.uri for old in overwritten)) or keys

    def is_own(result: GateResult) -> bool:
        """Tell whether a failure is sure not to come from another upload, as one on duplicates can."""
        is_shared = result.check in _SHARED_CHECKS or result.column in manifest.added
        return not (plan.recipe.counting and is_shared)

    faults = [one for one in faults if one.files and one.files[0].uri not in rebuilt]
    held: list[Held] = []
    for fault in [one for one in faults if any(map(is_own, one.results))] or faults:
        own = keys.intersection(file.key for file in fault.files) or causes
        group = Held(own.union(*(tied & keys for tied in ties if tied & own)), fault.results)
        for other in [other for other in held if other.keys & group.keys]:
            held.remove(other)
            group = Held(other.keys | group.keys, (*other.results, *group.results))
        held.append(group)
    return [] if len(held) == 1 and held[0].keys == keys else held


def successors(plan: Plan) -> dict[str, frozenset[str]]:
    """Give the ids of the uploads that take each dropped source's place. They are published all or none.

    Those are the new files of its partition, if that was written again. A rebuild drops sources regardless.
    """
    uploads = [file for file in plan.files if file.id not in plan.again]
    by_folder = defaultdict[str, set[str]](set)
    for file in uploads if plan.missing else ():
        for folder in rerun_folders(file.uri):
            by_folder[folder].add(file.id)
    homes = {file.id: folder for file in plan.missing for folder in rerun_folders(file.uri)[:1]}
    groups = {folder: frozenset(own) for folder, own in by_folder.items()}
    every = frozenset(file.id for file in uploads)
    return {key: groups.get(homes.get(key, ""), every) for key in plan.dropped if not plan.rebuild}


def _were_shown(build: Build, names: Sequence[str]) -> bool:
    """Tell whether the block's message named all these gates and uploads.

    A version that was published since the block can make other gates fail, which nobody has approved.
    """
    lease = build.lease()
    shown = lease.blocked.shown if lease and lease.blocked else ()
    return set(names) <= set(shown)


def _names(results: Sequence[GateResult], uploads: Sequence[SourceFile]) -> tuple[str, ...]:
    return (*dict.fromkeys(one.name for one in results if one.blocks), *(file.id for file in uploads))


def blocked_error(
    build: Build, results: Sequence[GateResult], files: Sequence[SourceFile], published: Sequence[Source] = ()
) -> BlockedError:
    """Say why a build of these files waits, and what can be done."""
    plan, known = build.plan, {source.key for source in published}
    uploads = [file for file in files if file.id not in plan.again]
    blamed = {uri for result in results for uri in result.files}
    new = [file.uri for file in uploads if file.id not in known]
    old = [file.uri for file in published if file.uri in blamed and file.uri not in new]
    if plan.rebuild or blamed.intersection(new):
        new = [uri for uri in new if uri in blamed]
    advice = ["Nothing was published."] if plan.takes_all or not blamed else []
    if new:
        advice.append(f"The uploads: {few(new, 5)}. Correct or delete them, and convert again.")
    if old:
        advice.append(f"These are published already: {few(old, 5)}. Correct or remove them.")
    if dropped := [source.uri for source in published if source.key in plan.dropped]:
        advice.append(f"It would drop the rows of {few(dropped, 5)}.")
    lines = [line for result in results[:_MOST_RESULTS] for line in result.lines]
    lines += [" ".join(advice), f"The blocked build is {build.id}"]
    error = BlockedError("\n".join(lines), Remedy("approve", build.folder.uri, (build.id,)))
    error.shown, error.gates = _names(results, uploads), tuple(results)
    return error

"""Checking, mending, compacting and cleaning up a dataset."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from shardmill.api.arguments import Location
from shardmill.api.results import GcResult, Repair, VersionInfo, version_info
from shardmill.catalog.folder import folder_at
from shardmill.catalog.tags import tags
from shardmill.errors import FormatError, UsageError
from shardmill.messages import count, escaped
from shardmill.read.options import whole_number

if TYPE_CHECKING:
    from shardmill.maintenance.reconvert import RunRound

log = logging.getLogger(__name__)


def verify(dataset: Location, version: int | str | None = None, *, deep: bool = False) -> VersionInfo:
    """Check a version's files and the dataset's metadata, and return the version if nothing is damaged.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        version: A number or a tag. By default, the newest.
        deep: Also read every record.

    Raises:
        FormatError: Something is damaged. The message names each file.
    """
    from shardmill.maintenance.verify import verify as verify_version

    folder = folder_at(dataset)
    return version_info(verify_version(folder, deep=deep, version=version), tags(folder))


def repair(dataset: Location, *, deep: bool = False, dry_run: bool = False) -> list[Repair]:
    """Restore the dataset's metadata and the newest version's files, and abandon dead builds.

    Returns the repairs, or an empty list if nothing was wrong. Each fault is also logged as a warning.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        deep: Also read every record.
        dry_run: Find what would be repaired, and change nothing.

    Raises:
        FormatError: Some faults are beyond repair. The others have been repaired, and the log says what
            you can do about each.
    """
    from shardmill.build.workers.local import run_locally

    def report(line: str) -> None:
        log.warning("%s", escaped(line))

    return repair_and_report(dataset, report, run_locally, deep=deep, dry_run=dry_run)


def repair_and_report(
    dataset: Location, report: Callable[[str], None], run_round: "RunRound", *, deep: bool, dry_run: bool
) -> list[Repair]:
    """Do `repair`, and report each fault as soon as it is dealt with. The command prints those lines."""
    from shardmill.maintenance.repair import repair as repair_faults

    repairs, beyond_repair = [], []
    for fault in repair_faults(folder_at(dataset), deep=deep, dry_run=dry_run, run_round=run_round):
        if fault.mend:
            repairs.append(Repair(fault.problem, fault.remedy))
            verdict = "Would repair" if dry_run else "Repaired"
        else:
            beyond_repair.append(fault)
            verdict = "Beyond repair"
        report(f"{verdict}: {fault.problem} {fault.remedy}")
    if beyond_repair:
        raise FormatError(
            f"Beyond repair: {count(len(beyond_repair), 'fault')}. Each line above says what you can do.",
            *dict.fromkeys(fault.by_hand for fault in beyond_repair if fault.by_hand),
        )
    return repairs


def compact(dataset: Location) -> VersionInfo | None:
    """Merge small shards into full-sized ones, as a new version with the same rows.

    It also merges the small files that vocabularies and `unique` keep for each upload. Returns that version,
    or None if there is nothing to merge.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.

    Raises:
        ConflictError: Another version replaced some of those shards meanwhile. Call it again.
    """
    from shardmill.maintenance.compact import compact as merge_shards

    manifest = merge_shards(folder_at(dataset))
    return version_info(manifest) if manifest else None


def gc(dataset: Location, *, keep: int, grace: float | None = None, dry_run: bool = False) -> GcResult:
    """Expire old versions, delete the files that nothing needs, and return what went.

    Tagged versions and whatever a running build needs always stay.

    Args:
        dataset: The dataset's folder, local, `gs://` or `s3://`.
        keep: How many of the newest versions stay. At least 1.
        grace: All that was written or current within this many seconds stays. By default, a day.
        dry_run: Find what would go, and change nothing.
    """
    from shardmill.maintenance.gc import DEFAULT_GRACE, collect

    keep = whole_number("keep", keep, least=1)
    if grace is None:
        grace = DEFAULT_GRACE
    elif not isinstance(grace, int | float) or grace < 0:
        raise UsageError(f"grace is a number of seconds, and cannot be {grace!r}.")
    collected = collect(folder_at(dataset), keep=keep, grace=grace, dry_run=dry_run)
    return GcResult(tuple(collected.expired), collected.files, collected.warning)

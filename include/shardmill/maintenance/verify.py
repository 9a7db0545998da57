"""Verify: check that a version's files, and the dataset's bookkeeping, are still what was written."""

from shardmill.catalog import versions
from shardmill.catalog.damage import damaged_files, miscounts
from shardmill.catalog.folder import Folder
from shardmill.documents.manifest import Manifest
from shardmill.errors import FormatError
from shardmill.maintenance import bookkeeping
from shardmill.maintenance.invariants import violations
from shardmill.remedies import Remedy


def verify(folder: Folder, *, deep: bool = False, version: int | str | None = None) -> Manifest:
    """Raise a `FormatError` that names every damaged file. `deep` also checks every record, id and key."""
    manifest = versions.resolve(folder, version)
    faults = [*miscounts(manifest), *damaged_files(folder, manifest, deep=deep).values()]
    heading = f"Version {manifest.version} of {folder.uri} is damaged:"
    if deep and not faults and (wrong := list(violations(folder, manifest))):
        remedies = dict.fromkeys(fault.remedy for fault in wrong)
        raise FormatError("\n".join([heading, *(f"  {fault.problem}" for fault in wrong), *remedies]))
    if not faults:
        heading = f"Version {manifest.version} is whole, but the metadata of {folder.uri} is damaged:"
    faults += (fault.problem for fault in bookkeeping.faults(folder, with_builds=False))
    if faults:
        raise FormatError("\n  ".join([heading, *faults]), Remedy("check", folder.uri))
    return manifest

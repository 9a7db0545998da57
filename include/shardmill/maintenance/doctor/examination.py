"""The doctor: trying, in seconds and on a few bytes, all that a spec's builds will ask of their surroundings.

It works in a build's folder of its own, which it deletes. If it is killed first, gc does.
"""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from shardmill import __version__
from shardmill.catalog.builds import Build
from shardmill.catalog.folder import Folder
from shardmill.errors import PermanentError, ShardmillError, StorageError
from shardmill.maintenance.doctor.checks import (
    Finding,
    check_dataset,
    check_reading,
    check_writing,
    find_sources,
    rights_for,
)
from shardmill.maintenance.doctor.worker import (
    CHECKUP,
    FINDINGS,
    OWN_PROBE,
    WORKERS_PROBE,
    Checkup,
    WorkerFindings,
)
from shardmill.messages import count
from shardmill.spec.spec import Spec
from shardmill.storage import store_for
from shardmill.storage.buckets import in_a_hurry

RunWorker = Callable[[str, Checkup], None]
"""Runs `shardmill worker` on this URI to its end. Raises with the reason if it fails or does not start."""


def worker_needs(dataset: str) -> str:
    """Say what a worker needs for a dataset at or above this URI."""
    to_read, to_write = rights_for(dataset)
    return (
        f"A worker needs an image of this release, and for its own service account {to_read} on the sources "
        f"and {to_write} on the dataset."
    )


def examine(spec: Spec, run_worker: RunWorker, report: Callable[[Finding], None]) -> None:
    """Make every check that can be made, and report each at once. Raises at the end if any failed."""
    failed = []
    with in_a_hurry():
        for finding in _findings(spec, run_worker):
            report(finding)
            failed += [finding] if finding.state == "failed" else []
    if failed:
        raise PermanentError("\n".join([f"{count(len(failed), 'check')} failed:", *map(str, failed)]))


def _findings(spec: Spec, run_worker: RunWorker) -> Iterator[Finding]:
    if not spec.source:
        yield Finding.failed("List", "The spec has no source. Set source.")
    listings, files = find_sources(spec.source, spec.destination)
    patterns = [pattern for lookup in spec.lookups.values() for pattern in lookup.source]
    table_listings, tables = find_sources(patterns, spec.destination)  # which no worker reads
    yield from (*listings, *table_listings)
    yield from map(check_reading, (*files, *tables))
    if spec.destination is None:
        yield Finding.failed("Destination", "The spec has none. Set destination.")
        return
    folder = Folder(spec.destination)
    yield check_dataset(folder)
    if spec.runner.kind != "local" and not (folder.store.is_remote and all(map(_is_remote, spec.source))):
        mounts = "Workers reach a local path only if it is mounted there. Use a bucket, or runner.volumes."
        yield Finding(check="Paths", state="warning", message=mounts)
    build = Build(folder, secrets.token_hex(12))
    innermost = Path(build.uri, "doctor")
    new_folders = [path for path in (innermost, *innermost.parents) if not os.path.lexists(path)]
    try:
        writing = list(check_writing(build, OWN_PROBE))
        yield from writing
        if writing[0].state == "ok":  # or the worker could not be told what to do
            yield from _of_a_worker(build, Checkup(files=tuple(files)), run_worker)
    finally:
        left = _clean_up(build, new_folders if folder.store.has_folders else [])
    yield from left if writing[0].state == "ok" else ()


def _is_remote(uri: str) -> bool:
    return store_for(uri).is_remote


def _of_a_worker(build: Build, checkup: Checkup, run_worker: RunWorker) -> Iterator[Finding]:
    folder, trouble, found = build.folder, "", None
    try:
        folder.create(build.path(CHECKUP), checkup)
        run_worker(folder / build.path(CHECKUP), checkup)
    except ShardmillError as error:
        trouble = str(error)
    with suppress(ShardmillError):
        found = folder.find(build.path(FINDINGS), WorkerFindings)
    if found is None:
        yield Finding.failed(
            "Worker", trouble or f"It ended, but stored nothing in {folder.uri}. {worker_needs(folder.uri)}"
        )
        return
    if trouble:
        yield Finding.failed("Runner", trouble)
    if found.release == __version__:
        yield Finding(check="Worker", message=f"It started, and has this release, {__version__}.")
    else:
        advice = "Build the worker image from this one, and name it in runner.image or in the Cloud Run job."
        yield Finding.failed("Worker", f"It has release {found.release}, and this is {__version__}. {advice}")
    for finding in found.findings:
        whose = " This is the worker's own identity: its service account, or its machine's."
        message = finding.message + whose * (finding.state == "failed")
        yield finding.but(check=f"Worker: {finding.check.lower()}", message=message)


def _clean_up(build: Build, new_folders: list[Path]) -> list[Finding]:
    """Delete the doctor's files, and the local folders that were made for them. Says if any file is left."""
    try:
        for name in (CHECKUP, FINDINGS, OWN_PROBE, WORKERS_PROBE):
            build.folder.delete(build.path(name))
    except StorageError:
        return [Finding(check="Clean-up", state="warning", message=f"Delete what is left in {build.uri}.")]
    for made in new_folders:
        with suppress(OSError):  # a build may have begun to use it
            made.rmdir()
    return []

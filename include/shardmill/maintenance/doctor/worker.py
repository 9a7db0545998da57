"""The doctor's worker: what it is told, what it does, and running one on this machine."""

import subprocess
import sys

from shardmill import __version__
from shardmill.catalog.builds import Build
from shardmill.documents import Document
from shardmill.errors import WorkerError
from shardmill.format.parts import PROTOCOL
from shardmill.format.sources import SourceFile
from shardmill.maintenance.doctor.checks import Finding, check_reading, check_writing
from shardmill.storage.buckets import in_a_hurry

CHECKUP = "doctor.json"
OWN_PROBE, WORKERS_PROBE, FINDINGS = (f"doctor/{number}.json" for number in range(3))
"""The doctor's files in its build's folder. They are named so that gc deletes any that are left."""
PATIENCE_SECONDS = 300
"""How long the worker has to start and end. A cluster may first have to add a node."""


class Checkup(Document):
    """Takes a round's place. A worker of any release reads its protocol, and says which release it is."""

    protocol: int = PROTOCOL
    name: str = "doctor"
    workers: int = 1
    largest_part_bytes: int = 0
    files: tuple[SourceFile, ...]


class WorkerFindings(Document):
    release: str
    findings: tuple[Finding, ...]


def check_up(uri: str) -> None:
    """Repeat the checks of access as a worker, and store what they find."""
    with in_a_hurry():
        build = Build.at(uri)
        checkup = build.folder.get(build.path(CHECKUP), Checkup)
        release = __version__ if checkup.protocol == PROTOCOL else f"{__version__} with protocol {PROTOCOL}"
        findings = (*map(check_reading, checkup.files), *check_writing(build, WORKERS_PROBE))
        build.folder.create(build.path(FINDINGS), WorkerFindings(release=release, findings=findings))


def run_here(uri: str, _checkup: Checkup) -> None:
    """Run the worker as the local runner runs several: as a process, with this machine's own identity."""
    command = [sys.executable, "-P", "-m", "shardmill", "worker", uri, "--index", "0"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise WorkerError(f"It did not end within {PATIENCE_SECONDS} seconds.") from None
    if done.returncode:
        raise WorkerError(
            f"{done.stderr.strip().removeprefix('Error: ') or f'It ended with status {done.returncode}.'} "
            "Local workers use this machine's identity, and not Airflow's connection. If it has none, set "
            "runner.workers to 1."
        )

"""What shardmill asks of a service that runs workers, and what the service answers."""

from dataclasses import dataclass
from typing import Protocol

from shardmill.errors import PermanentError, UsageError

PERMANENT_STATUSES = (UsageError.exit_status, PermanentError.exit_status)
"""A worker that exits with one of these would do so again, so it is not worth a retry."""


@dataclass(frozen=True)
class JobStatus:
    """How a job stands. One that is neither active nor failed has succeeded."""

    summary: str
    active: bool = False
    """Whether workers may still run."""
    failed: bool = False
    misconfigured: bool = False
    """Whether workers are kept from starting by something that waiting will hardly mend."""

    @property
    def decided(self) -> bool:
        """Whether the job's outcome is known. A failed job can still have workers that are running."""
        return self.failed or not self.active


DELETED = JobStatus("It was deleted.", failed=True)


@dataclass(frozen=True)
class Exit:
    """How a worker's last attempt failed, as the service saw it."""

    index: int
    status: int | None
    """None if the service no longer knows."""
    message: str


class Work(Protocol):
    """What a service must know of a round, or of the doctor's single worker."""

    @property
    def name(self) -> str: ...

    @property
    def workers(self) -> int: ...

    @property
    def largest_part_bytes(self) -> int: ...


class Jobs(Protocol):
    """A service that runs workers. A job's name stands for one run of a round, never for a later one."""

    def start(self, round_uri: str, work: Work) -> str:
        """Start a job for this round unless one is running, and return the job's name.

        A finished job never counts, even one that succeeded: validation may since have thrown away a
        unit of it. Workers skip what has a receipt, so running a round again costs little.
        """

    def poll(self, job: str) -> JobStatus:
        """Ask the service how the job stands."""

    def exits(self, job: str) -> list[Exit]:
        """List the workers whose last attempt failed."""

    def stop(self, job: str) -> None:
        """Stop the job's workers. Does nothing if the job has ended or is gone."""

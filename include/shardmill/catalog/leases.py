"""A build's lease: the document that says how the build stands, and keeps gc away from its files."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from shardmill.documents import Document, digest, unless
from shardmill.remedies import Remedy
from shardmill.spec.gates import GateResult

State = Literal["running", "blocked", "failed", "stopped", "done"]

LEASE_SECONDS = {"running": 24 * 3600, "blocked": 30 * 24 * 3600}
"""A build that has written nothing for this long counts as abandoned."""


class Process(Document):
    """The one process that takes a build through all its steps, as `shardmill convert` does."""

    machine: str
    pid: int

    @classmethod
    def this(cls) -> Self:
        return cls(machine=_machine(), pid=os.getpid())

    @property
    def has_ended(self) -> bool:
        """True only where that is certain, which is on the same machine."""
        if self.machine != _machine():
            return False
        try:
            os.kill(self.pid, 0)  # sends nothing, and only asks whether it exists
        except ProcessLookupError:
            return True
        except PermissionError:
            return False
        return False


def _machine() -> str:
    """Name the space in which a process id means one process: this boot of this machine, or a container."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest(socket.gethostname(), boot, Path("/proc/self/ns/pid").stat().st_ino)
    return digest(socket.gethostname())


class GateBlock(Document):
    """What a person was shown when a gate blocked the build. Each scheduled run can block it again."""

    first: float
    last: float
    """Seconds since 1970."""
    message: str
    remedies: tuple[Remedy, ...] = unless(())
    shown: tuple[str, ...] = ()
    """The gates that failed, and the ids of the uploads."""
    gates: tuple[GateResult, ...] = ()
    """The gates that failed, with their figures."""

    @property
    def request(self) -> str:
        """A name for the question that a person is asked. Other failed gates or uploads give another.

        It passes on with the block when an approved build's files have to be converted again.
        """
        return f"blocked-{digest(repr(self.first), *self.shown)}"


class Lease(Document):
    """Each step renews it. While it is held, gc keeps whatever the build may still publish."""

    state: State
    step: str
    started: float
    renewed: float
    message: str = ""
    remedies: tuple[Remedy, ...] = unless(())
    process: Process | None = None
    blocked: GateBlock | None = None
    """The block, if a gate has ever blocked this build."""


FINISHED = Lease(state="done", step="publish", started=0, renewed=0)
"""The lease of a build that ended and was never blocked. A listing can recognise it by its size."""

"""Every failure that shardmill explains. An error's type says whether a retry can help."""

from shardmill.messages import escaped
from shardmill.remedies import FrontEnd, Remedy, with_remedies

STOPPED = "Stopped. Finished work is kept, and running again goes on from there."
NO_SOURCE = "Name a source, or set source in the spec."


class ShardmillError(Exception):
    """The base of all errors. Unless it is a `PermanentError`, running the same thing again may work."""

    exit_status = 1

    def __init__(self, message: str = "", *remedies: Remedy) -> None:
        super().__init__(message)
        self.remedies = remedies
        for remedy in remedies:  # Python's own front end is the traceback
            self.add_note(escaped(remedy.worded("python")))

    def worded(self, front_end: FrontEnd) -> str:
        """Give the message, and how each of its remedies is done in this front end."""
        return escaped(with_remedies(str(self), self.remedies, front_end))

    def __str__(self) -> str:
        """Escape the message for a terminal, a log or a traceback, whatever file or column it names."""
        return escaped(super().__str__())


class StorageError(ShardmillError):
    """A read or a write failed: a full disk, a denied request, a service that stayed down."""


class NotFoundError(StorageError):
    """A file or object does not exist."""


class SourceChangedError(ShardmillError):
    """A source changed while it was being converted. The next build takes it as it is now."""


class ProofError(ShardmillError):
    """A build could not prove that every row is there exactly once."""


class ConflictError(ShardmillError):
    """Another writer published a version that conflicts with this change, which must be made again."""


class WorkerError(ShardmillError):
    """A worker failed or was stopped."""


class PermanentError(ShardmillError):
    """The data or the spec cannot work as they are, so a retry would fail in the same way."""

    exit_status = 65


class UsageError(PermanentError):
    """An argument names something that does not exist or makes no sense."""

    exit_status = 2


class UnsafeStoreError(StorageError, PermanentError):
    """A server does not obey conditional writes, or does not list what is written, so no commit is safe."""


class NoSuchRowError(UsageError, IndexError):
    """A row was asked for by a number that no row has."""


class SpecError(PermanentError):
    """A spec is malformed, or does not suit its sources or its dataset."""


class DataError(PermanentError):
    """A source cannot be read as a table, or has more bad rows than `bad_rows` allows."""


class SchemaError(DataError):
    """A source does not fit the columns that are already published."""


class MissingValueError(UsageError, DataError):
    """A number or a label is missing in rows that are read or served, and nothing says what it reads as."""


class GateError(PermanentError):
    """A quality gate blocked a build."""


class FormatError(PermanentError):
    """A stored document or shard is damaged, unsafe, or from an incompatible release."""


class ShardmillWarning(UserWarning):
    """A reader's call works, but probably does not give what was meant."""

    def __str__(self) -> str:
        return escaped(super().__str__())

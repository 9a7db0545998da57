"""What a dataset records of the events that `history` goes by. Times are in microseconds."""

from shardmill.documents import Document, File, unless
from shardmill.format.vocabularies import Piece, SlicedFile


class EventFile(SlicedFile):
    """Events of one stream. Half of its slices hold them by hash, and the other half holds their text."""

    stream: str
    events: int
    first: int
    last: int
    """The least and the greatest of their times."""
    start: int = unless(0)
    rows: int = unless(0)
    """The run of a unit's good rows that they come from. A row that lacks its key or its time has none."""


class EventIndex(Document):
    """The files of a source's events, or of a tail."""

    files: tuple[EventFile, ...]
    covers: tuple[str, ...] = unless(())
    """In a tail: the `Events.files_digest` of each source that it stands for."""


class Events(Document):
    """What a source's rows add to the history of others."""

    index: File
    """An `EventIndex`."""
    files_digest: str
    """A digest of what its files hold, by which a tail knows that it still stands for them."""
    first: int
    last: int
    reading: str
    """As in `Claims`."""
    tail: File | None = unless(None)
    """An `EventIndex` of the few events of each key that `last` can reach from any later time."""


class Block(Document):
    """The results for the run of rows that one `EventFile` comes from."""

    stream: str
    start: int
    rows: int
    pieces: tuple[Piece, ...]
    """They are those of a group of runs, whose lists share their elements."""
    before: int
    in_group: int
    """The group's rows: those before this run, and all of them."""


BlocksByUnit = dict[int, tuple[Block, ...]]


class Affected(Document):
    """The published sources of one version whose history was found to change. All go by their ids."""

    by: dict[str, tuple[str, ...]] = {}
    """By the upload that comes, or the source that goes with none in its place."""
    rows: dict[str, int] = {}
    """How many stored rows of each change."""

"""The documents of a round: each worker's part, and a worker's progress or failure."""

from shardmill.documents import Document, unless
from shardmill.format.claims import DuplicatesByUnit
from shardmill.format.cuts import Cut, Starts
from shardmill.format.events import BlocksByUnit
from shardmill.format.recipe import Recipe

PROTOCOL = 4
"""Raise this whenever the same part would give other documents or other rows."""


class Task(Document):
    """Some units of one source."""

    cut: Cut
    units: tuple[int, ...]
    starts: Starts = {}
    duplicates: DuplicatesByUnit = unless({})
    """The rows that `unique` drops."""
    results: BlocksByUnit = unless({})
    """The history of the others."""


class Part(Document):
    """One worker's share of a round."""

    recipe: Recipe
    tasks: tuple[Task, ...]
    max_rejects: int | None = None
    """A unit with more rejects than this stops converting, since its source cannot be published."""
    first_pass: str = unless("")
    """In a later pass: the `Recipe.key` of the first, whose receipts name the rows that it kept."""

    @property
    def bytes(self) -> int:
        return sum(task.cut.unit_bytes() * len(task.units) for task in self.tasks)


class Rescan(Document):
    """One worker's share of a rescan: some sources, each with the reports that hold its ranges."""

    recipe: Recipe
    sources: tuple[tuple[Cut, tuple[str, ...]], ...]


class Share(Document):
    """One worker's share of an exchange. A subclass adds what its reducer needs to know."""

    buckets: int
    bytes: int
    """Both of the whole round."""
    own: tuple[int, ...] = ()


class Round(Document):
    """What `shardmill worker` is pointed at. Each index has a part of its own, stored beside this."""

    protocol: int = PROTOCOL
    name: str
    workers: int
    units: int
    bytes: int
    largest_part_bytes: int
    indexes: tuple[int, ...] = unless(())
    """In a backup for workers that lag: the index whose part each of its workers does."""


class Progress(Document):
    """How far one worker, or a whole round, has come."""

    units: int = 0
    bytes: int = 0
    started: float
    updated: float
    """Seconds since 1970."""
    cpu_seconds: float = 0
    finished: bool = False


class Failure(Document):
    """Why a worker ended without finishing."""

    index: int
    message: str
    exit_status: int

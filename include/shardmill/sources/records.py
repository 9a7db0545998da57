"""Some records of a source, good and bad: what a format reads, transforms change, and a writer stores."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from shardmill.format.recipe import Reason, Recipe
from shardmill.kernels import IntGrid
from shardmill.rows.rows import Rows, text_at

T = TypeVar("T")

# A record's fault is 0 if it is good. A format numbers its own faults from 1, below these.
NO_SPLIT = 32
BAD_CELL = 33
"""Plus the index of the cell's field."""
FROM_EXPRESSION = 2**32
"""Added to a fault that rests on an expression. Such a record's cells still count as evidence of types."""
FAILED_CONDITION = 2**36
"""Plus the number of the condition."""
MISSING_CELL = 2**37
"""Plus the index of the field. Whether a cell such as NA is missing rests on its column's type."""
FIRST_DROP = 2**40
DROPS: dict[Reason, int] = {reason: FIRST_DROP + number for number, reason in enumerate(get_args(Reason))}
"""The faults of good records that a setting leaves out. They are counted, and are no rejects."""

_SHOWN_BYTES = 1024
"""More than the hundred characters that any message shows, in any script."""


class Explanation(NamedTuple):
    """What to tell a user about a bad record."""

    cause: str
    """The same for all records with this fault."""
    reason: str
    advice: str = ""


class Origin(Protocol):
    """Where some records stand in their source. Offsets and lines count from where the records begin."""

    @property
    def size(self) -> int:
        """The bytes of source that they take up."""

    @property
    def line_count(self) -> int: ...

    @property
    def multiline_count(self) -> int:
        """How many of the records span lines."""

    def offsets(self) -> NDArray[np.int64]: ...

    def place(self, record: int) -> tuple[int, int]:
        """Give one record's offset and line."""

    def text(self, record: int) -> str:
        """Give one record as the source has it, for a file of rejects."""

    def explain(self, record: int, fault: int) -> Explanation:
        """Explain one of the format's own faults."""

    def advice(self, record: int, fault: int) -> str:
        """Say what to do about such a fault. It may take time to try settings, and is asked only once."""

    def warning(self) -> str:
        """Write a note if the records may have been misread. The caller puts the file's name before it."""


class _PartOfOrigin:
    """Where a run of some records stands. What is known only of them all goes with the first run."""

    def __init__(self, whole: Origin, first: int, stop: int, count: int) -> None:
        self._whole, self._first, self._stop = whole, first, stop
        self.begin = whole.place(first) if first else (0, 0)
        end = whole.place(stop) if stop < count else (whole.size, whole.line_count)
        self.size, self.line_count = end[0] - self.begin[0], end[1] - self.begin[1]
        self.multiline_count = 0 if first else whole.multiline_count

    def offsets(self) -> NDArray[np.int64]:
        return self._whole.offsets()[self._first : self._stop] - self.begin[0]

    def place(self, record: int) -> tuple[int, int]:
        offset, line = self._whole.place(self._first + record)
        return offset - self.begin[0], line - self.begin[1]

    def text(self, record: int) -> str:
        return self._whole.text(self._first + record)

    def explain(self, record: int, fault: int) -> Explanation:
        return self._whole.explain(self._first + record, fault)

    def advice(self, record: int, fault: int) -> str:
        return self._whole.advice(self._first + record, fault)

    def warning(self) -> str:
        return "" if self._first else self._whole.warning()


class LookedUp(NamedTuple):
    """What one lookup found for some records."""

    rows: int
    """How many were good, and so were looked up."""
    unmatched: NDArray[np.int64]
    key: Callable[[int], str]
    """Writes a record's key for a message."""


def _shifted(of_record: Callable[[int], T], first: int, record: int) -> T:
    return of_record(first + record)


@dataclass
class Records:
    """Every array has one entry per record. Transforms change them in place."""

    origin: Origin
    start: int
    """The offset in the source from which `origin` counts. It is 0 for samples, whose place is not kept."""
    rows: Rows
    """All fields, stored or not. A field that is `from_text` holds its text until it is transformed."""
    kinds: NDArray[np.int32]
    """By record and field: what each cell looks like, whatever type it was read as."""
    faults: NDArray[np.int64]
    """Only those from `FROM_EXPRESSION` on can depend on an inferred type."""
    unscaled: IntGrid
    """The cells of the fields that have a scale or an offset, as the bits of float64s."""
    cells: IntGrid
    """By record and by position in the source: each cell's text, as a slice of `rows.text`."""
    positions: list[int]
    """Each field's position in the source, or -1 where the source lacks it."""
    splits: NDArray[np.int64]
    """Indexes into the splits' sorted names."""
    failures: dict[int, Callable[[int], Explanation]] = field(default_factory=dict)
    """By fault: what explains it for a record, where that needs values which are since overwritten."""
    typed: Mapping[int, Callable[[int], str]] = field(default_factory=dict)
    """The fields whose values the source stores with a type, each with what spells a record's value.

    Such a field is never read from text. Its `cells` are empty, unless the splits or `downsample` hash them.
    """
    to_thin: NDArray[np.bool_] | bool = True
    """Whether `downsample.where` holds."""
    unlucky: NDArray[np.bool_] | bool = False
    """Whether `downsample` drops it if that holds."""
    list_sizes: Mapping[int, NDArray[np.int32]] = field(default_factory=dict)
    """By field: the `SIZES` and `PRECISE` of lists' stored elements, which count in place of their text's."""
    looked_up: dict[str, LookedUp] = field(default_factory=dict)
    """By the name of each lookup."""

    def piece(self, first: int, stop: int) -> "Records":
        """Copy a run of records whose expressions are still to come."""
        origin, chosen = _PartOfOrigin(self.origin, first, stop, len(self.rows)), np.arange(first, stop)
        return Records(
            origin=origin,
            start=self.start + origin.begin[0],
            rows=self.rows.take(chosen),
            kinds=self.kinds[chosen],
            faults=self.faults[chosen],
            unscaled=self.unscaled[chosen],
            cells=self.cells[chosen],
            positions=self.positions,
            splits=self.splits[chosen],
            failures={fault: partial(_shifted, why, first) for fault, why in self.failures.items()},
            typed={index: partial(_shifted, spell, first) for index, spell in self.typed.items()},
            to_thin=np.broadcast_to(self.to_thin, len(self.rows))[chosen],
            unlucky=np.broadcast_to(self.unlucky, len(self.rows))[chosen],
        )

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each record stands in its source."""
        return self.origin.offsets() + self.start

    @property
    def rejected(self) -> NDArray[np.bool_]:
        return (self.faults > 0) & (self.faults < FIRST_DROP)

    @property
    def dropped(self) -> Counter[str]:
        """How many records were dropped, by reason."""
        drops = self.faults[self.faults >= FIRST_DROP]
        return +Counter[str]({why: int(np.count_nonzero(drops == own)) for why, own in DROPS.items()})

    def first_dropped(self, reasons: Container[str]) -> dict[str, int]:
        """Give the offset in the source of the first record that each of these reasons has dropped."""
        firsts = {why: int(np.argmax(self.faults == own)) for why, own in DROPS.items() if why in reasons}
        return {why: self.start + self.origin.place(record)[0] for why, record in firsts.items()}

    def leave_out(self, chosen: NDArray[np.bool_], fault: int) -> None:
        """Give some records a fault, unless they have one."""
        self.faults[chosen & (self.faults == 0)] = fault

    @property
    def cell_faults(self) -> NDArray[np.int64]:
        """The faults without those that rest on an expression."""
        return np.where(self.faults < FROM_EXPRESSION, self.faults, 0) if self.faults.any() else self.faults

    def cell(self, record: int, field: int, most: int = _SHOWN_BYTES) -> str:
        """Give as much of a cell's text as a message can show, without copying all of a long one."""
        if field in self.typed:
            return self.typed[field](record)
        position = self.positions[field]
        if position < 0:
            return ""
        raw = text_at(self.rows.text, int(self.cells[record, position]), most)
        return raw.decode(errors="backslashreplace")

    def stored_rows(self, recipe: Recipe) -> Rows:
        """Give the good rows, without the fields that are not stored."""
        rows = self.rows.take(np.flatnonzero(self.faults == 0)) if self.faults.any() else self.rows
        if recipe.fields[-1].stored:
            return rows
        return rows.select([index for index, field in enumerate(recipe.fields) if field.stored])


def scans_at_once(recipe: Recipe) -> int:
    """Say how many times the usual number of records a format should yield at once.

    A query to DuckDB costs as much as converting the usual number does. That outweighs staying in the cache.
    An `expr` of one integer seldom needs a query, since its results are remembered.
    """
    types = {field.column.name: field.column.type for field in recipe.fields}
    formulas = (formula for field in recipe.fields for formula in field.formulas)
    inputs = [[types[name] for name in formula.names.values()] for formula in formulas]
    return 8 if recipe.conditions or any(own != ["int64"] for own in inputs) else 2 if inputs else 1

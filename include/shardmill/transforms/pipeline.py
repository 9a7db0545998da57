"""The table of transforms, in the order in which a row goes through them. Workers and serving both run it.

A transform takes all its settings from the recipe, which names receipts, so a changed setting never finds
old work. It leaves a row out by giving its record a fault, and those are counted by their cause.

A build that has several passes runs `CELL_CHECKS` and `TRANSFORMS` only in the first, which keeps the rows as
they then are. Each later pass resumes from those.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

from shardmill.format.cuts import SourceTable
from shardmill.format.recipe import Recipe
from shardmill.sources.records import NO_SPLIT, Explanation, Records
from shardmill.transforms.dedup.key_files import UnitKeys
from shardmill.transforms.dedup.transform import Unique
from shardmill.transforms.downsample import Downsample
from shardmill.transforms.from_text import FromText
from shardmill.transforms.history.transform import History, Past
from shardmill.transforms.id_spellings import IdSpellings
from shardmill.transforms.lineage import Lineage
from shardmill.transforms.lookups.transform import Lookups
from shardmill.transforms.scale import Scale
from shardmill.transforms.splits.transform import Split, SplitByResults
from shardmill.transforms.sql import growth
from shardmill.transforms.sql.expressions import Derivations, Expressions
from shardmill.transforms.sql.filters import IfDerivedMissing, IfMissing, Where, WhereToThin
from shardmill.transforms.sql.pieces import Pieces
from shardmill.transforms.type_check import TypeCheck
from shardmill.transforms.vocabulary.dataset_vocabularies import Coder
from shardmill.transforms.vocabulary.transform import Ids, NoVocabularies, Vocabularies

_MOST_PER_REQUEST = 16 * growth.MOST_BYTES


class Transform(Protocol):
    """One step from rows to rows, set up for one source and one recipe."""

    def __init__(self, table: SourceTable, recipe: Recipe) -> None: ...

    def apply(self, records: Records) -> None:
        """Change the records in place. A record that already has a fault keeps it.

        If it rejects a record, it puts what explains that in `records.failures`.
        """


CELL_CHECKS = (Scale, TypeCheck, FromText)
"""They convert each cell by itself, and `explain` a bad one. A scaled value must fit its type."""

TRANSFORMS: tuple[type[Transform], ...] = (
    Lookups,
    IfMissing,
    Where,
    Split,
    Derivations,
    IfDerivedMissing,
    WhereToThin,
    Expressions,
    SplitByResults,
)
"""They work on whole rows. Only one of the two splits acts."""


class Keeper(Protocol):
    """Stores the rows of a first pass."""

    coder: Coder

    def keep(self, records: Records) -> None: ...


def late_fields(recipe: Recipe) -> set[str]:
    """Name the fields that are read or made after a first pass has kept its rows, other than for ids."""
    return {field.column.name for field in recipe.fields if field.made} | recipe.late | recipe.seen_late


class Transforms:
    """All that happens to a source's records: the two tables above, and then those that each pass runs."""

    def __init__(
        self,
        table: SourceTable,
        recipe: Recipe,
        vocabularies: Vocabularies | None = None,
        keys: UnitKeys | None = None,
        past: Past | None = None,
    ) -> None:
        self._pieces = Pieces(recipe)
        early = recipe.before_history()
        self._checks, self._spellings = (
            [check(table, early) for check in CELL_CHECKS],
            IdSpellings(table, early),
        )
        self._transforms = [transform(table, early) for transform in TRANSFORMS]
        self._unique, self._downsample = Unique(table, recipe, keys), Downsample(table, recipe)
        self._last = [self._unique.apply, self._downsample.apply, Lineage(table, recipe).apply]
        """These see only what is kept: the rows, their offsets and splits, `to_thin` and `unlucky`."""
        if recipe.late:
            history = History(table, recipe, past)
            self._last[1:2] = history.apply, self._downsample.apply, history.finish
        self._ids = Ids(recipe, vocabularies or NoVocabularies(), late_fields(recipe))

    def apply(self, records: Records, keeper: Keeper | None = None) -> Iterator[Records]:
        """Transform records, and give them: all at once, or in pieces whose results fit in memory.

        Their cells are checked and converted at once. Pieces go through the rest as they are asked for.
        """
        self.convert_cells(records)
        return self.after_cells(records, keeper)

    def after_cells(self, records: Records, keeper: Keeper | None = None) -> Iterator[Records]:
        """Do the rest of `apply`, for records that have been through `convert_cells`."""
        return self._in_pieces(records, partial(self._finish, keeper=keeper))

    def resume(self, records: Records, coder: Coder) -> Iterator[Records]:
        """Do the rest of `apply` for records that a first pass has kept."""
        return self._in_pieces(records, partial(self._apply_last, coder=coder))

    def apply_to_request(self, records: Records) -> None:
        """Transform all the records of a server's request in place, since they become one batch."""
        self.convert_cells(records)
        try:
            with growth.allowing(_MOST_PER_REQUEST):
                self._finish(records)
        except growth.TooLargeError:
            raise self._pieces.refusal("The call", _MOST_PER_REQUEST, "pass fewer rows at a time") from None

    def convert_cells(self, records: Records) -> None:
        """Check and convert each cell by itself. After this, the records' kinds are final."""
        for check in self._checks:
            check.apply(records)
        self._spellings.apply(records)

    def _in_pieces(self, records: Records, apply: Callable[[Records], None]) -> Iterator[Records]:
        if self._pieces.are_needed(records):
            return self._pieces.transformed(records, apply)
        apply(records)
        return iter([records])

    def _finish(self, records: Records, keeper: Keeper | None = None) -> None:
        for transform in self._transforms:
            transform.apply(records)
        self._unique.claim(records)
        self._downsample.draw(records)
        if keeper:
            self._ids.shorten(records, keeper.coder)
            keeper.keep(records)
        self._apply_last(records, keeper.coder if keeper else None)

    def _apply_last(self, records: Records, coder: Coder | None) -> None:
        for last in self._last:
            last(records)
        self._ids.apply(records, coder)

    def explain(self, records: Records, record: int) -> Explanation:
        fault = int(records.faults[record])
        if fault < NO_SPLIT:
            return records.origin.explain(record, fault)
        if fault in records.failures:
            return records.failures[fault](record)
        for check in self._checks:
            if explanation := check.explain(records, record):
                return explanation
        raise LookupError(f"No transform explains the fault {fault}.")

"""Transforming records a few at a time, where expressions or `history` could make them far larger."""

from collections.abc import Callable, Iterator

from shardmill.errors import DataError
from shardmill.format.recipe import Formula, Recipe
from shardmill.messages import few, quoted
from shardmill.sources.records import Records
from shardmill.spec.columns import is_list
from shardmill.spec.history import LONGEST_LIST
from shardmill.transforms.sql import growth

_FIRST_PIECE = 64
_BYTES_PER_LETTER = 4
"""An expression that spells out a list makes an element of 8 bytes from as little as `1,`."""


class Pieces:
    """Chooses how many records go through the transforms at once, by the memory that the last ones took."""

    def __init__(self, recipe: Recipe) -> None:
        formulas = [*recipe.conditions.values(), *(one for field in recipe.fields for one in field.formulas)]
        self._growing = [
            one.sql for one in formulas if one.gives and growth.is_metered(growth.metered(one.sql))
        ]
        lists = [one.history for one in recipe.fields if one.history and one.history.agg == "list"]
        spelled_out = sum(map(_bytes_spelled_out, formulas)) + sum(
            8 * (one.last or LONGEST_LIST) for one in lists
        )
        self._most = max(4 * growth.MOST_BYTES // spelled_out, 1) if spelled_out else 2**62
        self._count = min(_FIRST_PIECE, self._most) if self._growing else self._most

    def are_needed(self, records: Records) -> bool:
        return len(records.rows) > (0 if self._growing else self._most)

    def transformed(self, records: Records, apply: Callable[[Records], None]) -> Iterator[Records]:
        """Give the records in pieces. Raises a `DataError` at one that alone needs too much."""
        start, total = 0, len(records.rows)
        while start < total:
            count = min(self._count, total - start)
            piece = records.piece(start, start + count)
            try:
                with growth.allowing(growth.MOST_BYTES) as meter:
                    apply(piece)
            except growth.TooLargeError:
                if count == 1:
                    row = f"the row {quoted(piece.origin.text(0), 100)}"
                    raise self.refusal(row, growth.MOST_BYTES, "leave such rows out with where") from None
                self._count = max(count // 8, 1)
                continue
            fitting = int(count * growth.MOST_BYTES / 2 / max(meter.peak, 1))
            self._count = max(min(fitting, 8 * self._count, self._most), 1)
            start += count
            yield piece

    def refusal(self, what: str, limit: int, otherwise: str) -> DataError:
        return DataError(
            f"{what} needs more than {limit >> 20} MiB, which is the limit, for the results of "
            f"{few([quoted(sql) for sql in self._growing], 3)}. Bound the size, "
            f"as in CASE WHEN n <= 1000 THEN range(n) END, or {otherwise}."
        )


def _bytes_spelled_out(formula: Formula) -> int:
    """Give about the most that the constants in an expression can add to each of its results."""
    if formula.gives and is_list(formula.gives):
        return _BYTES_PER_LETTER * len(formula.sql)
    return len(formula.sql) if formula.gives == "string" else 0

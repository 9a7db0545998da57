"""What a manifest tells readers of its columns: what each is for, and the figures that fill and scale it.

None of this bears on stored values, so changing it makes a new version of the same shards.
"""

from shardmill.documents import Document, unless
from shardmill.spec.columns import Impute

TRAIN = "train"
"""The split whose figures `impute` and `standardize` use."""
PREDICTION = "prediction"
"""The column that `predict` lays beside the keys."""


class Roles(Document):
    """The spec's `label`, `weight`, `keys`, `impute` and `standardize`, by the names of stored columns."""

    label: str | tuple[str, ...] | None = unless(None)
    weight: str | None = unless(None)
    keys: tuple[str, ...] = unless(())
    impute: dict[str, Impute] = unless({})
    standardize: tuple[str, ...] = unless(())
    widths: dict[str, int] = unless({})
    """The length to which a list is padded, where `history` says how long it can be."""
    padded_left: tuple[str, ...] = unless(())

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label,) if isinstance(self.label, str) else self.label or ()

    @property
    def names(self) -> set[str]:
        """The columns and vectors that are no features."""
        return {*self.labels, *self.keys, *filter(None, [self.weight])}

    @property
    def fitted(self) -> list[str]:
        """The columns that need figures of the train split."""
        imputed = (name for name, impute in self.impute.items() if impute != "zero")
        return list(dict.fromkeys((*imputed, *self.standardize)))


class ColumnFigures(Document):
    """A column's finite numbers in the train split."""

    mean: float
    std: float
    median: float
    largest: float
    """The greatest absolute value."""


class Figures(Document):
    """What readers need of a version's statistics."""

    gaps: dict[str, dict[str, int]] = {}
    """By split and column: the rows that lack a value. A count of 0 is left out."""
    nans: dict[str, dict[str, int]] = unless({})
    """Likewise, the elements of lists that are NaN."""
    train: dict[str, ColumnFigures] = {}
    """Those of `Roles.fitted` that have a number in the train split."""

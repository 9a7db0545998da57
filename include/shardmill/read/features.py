"""From stored numbers to a model's: filling gaps or refusing them, and standardizing.

Every reader and every server finishes its numbers here, with the same operations in the same types, so
they agree bit for bit.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import MissingValueError, UsageError
from shardmill.format.manifest import Manifest
from shardmill.format.roles import TRAIN, ColumnFigures
from shardmill.messages import few, quoted, settings
from shardmill.read.figures import VersionFigures
from shardmill.read.options import Options
from shardmill.rows.types import element_of
from shardmill.spec.columns import Column, Impute, Scalar, is_list

Array = NDArray[Any]
_EXACT_IN_FLOAT32 = 2**24
_NAMES_SHOWN = 10


class Treatment(NamedTuple):
    """How one column is read."""

    column: Column
    dtype: str
    """What batches hold."""
    fill: Scalar
    """What a gap reads as, before any scaling."""
    padding: Scalar
    """What the end of a short list reads as."""
    scaling: ColumnFigures | None
    may_have_gaps: bool
    needs_value: bool
    """Whether a row without a value is a gap. Otherwise it has an empty list."""
    width: int | None
    """The length to which a list is padded. By default, that of the batch's longest."""
    pads_left: bool
    refuses_gaps: bool = False
    lacks_figures: bool = False
    """Whether it would be imputed, if the train split had a number in it."""
    is_answer: bool = False
    """Whether it is read as a label or a weight."""

    @property
    def is_checked(self) -> bool:
        """Whether rows must be searched for gaps that raise."""
        return self.refuses_gaps and self.may_have_gaps


class Treatments:
    """Decides how columns are read, from the spec, a call's arguments and the version's figures."""

    def __init__(
        self,
        manifest: Manifest,
        options: Options,
        figures: VersionFigures,
        defaults: Mapping[str, Scalar],
        *,
        is_served: bool,
    ) -> None:
        self._manifest, self._options, self._figures = manifest, options, figures
        self._defaults, self._is_served = defaults, is_served
        self._standardized = set(manifest.roles.standardize)
        self._packed = {member for members in manifest.vectors.values() for member in members}

    def of_features(self, columns: Sequence[Column]) -> list[Treatment]:
        """Say how these columns are read as features."""
        imputes = {column.name: self._impute(column) for column in columns}
        fitted = [
            name for name, one in imputes.items() if one in ("mean", "median") or name in self._standardized
        ]
        train = self._figures.of_train(fitted)
        gappy = self._figures.with_gaps(self._manifest.splitting.splits)[0] if fitted else set()
        return [
            self._feature(one, imputes[one.name], train.get(one.name), one.name in gappy) for one in columns
        ]

    def of_answer(self, column: Column) -> Treatment:
        """Say how a label or a weight is read: as it is stored. Only a default lets it be missing."""
        has_default = self._default(column) is not None
        return self._plain(column)._replace(needs_value=True, refuses_gaps=not has_default, is_answer=True)

    def _default(self, column: Column) -> Scalar | None:
        return self._defaults.get(column.name, column.default)

    def _impute(self, column: Column) -> Impute | None:
        if column.name in self._defaults or column.holds_ids or element_of(column.type).is_text:
            return None
        if stated := self._manifest.roles.impute.get(column.name):
            return self._options.impute or stated
        return self._options.impute if column.default is None else None

    def _plain(self, column: Column) -> Treatment:
        element, default = element_of(column.type), self._default(column)
        fill = element.zero if default is None else default
        may_have_gaps = self._is_served or self._figures.may_have_gaps(column.name)
        needs_value = not is_list(column.type) or bool(column.length and not self._options.ragged)
        roles = self._manifest.roles
        width, pads_left = column.length or roles.widths.get(column.name), column.name in roles.padded_left
        return Treatment(
            column, element.dtype, fill, fill, None, may_have_gaps, needs_value, width, pads_left
        )

    def _feature(
        self, column: Column, impute: Impute | None, train: ColumnFigures | None, has_gaps: bool
    ) -> Treatment:
        found, element = self._plain(column), element_of(column.type)
        if column.holds_ids or element.is_text:
            return found
        if column.name in self._standardized:
            if not train:
                raise UsageError(
                    f"The column {quoted(column.name)} has no number in the split {TRAIN} to be standardized "
                    f"by. Set {settings({f'columns.{column.name}.standardize': False})} and convert again."
                )
            found = found._replace(dtype="float32", scaling=train)
        if impute == "zero":
            return found._replace(fill=element.zero)
        if impute and train:
            # A whole number stays one, unless it is meant to take a mean that a float32 can do justice to.
            is_meant = impute == "mean" and (has_gaps or column.name in self._manifest.roles.impute)
            is_small = train.largest <= _EXACT_IN_FLOAT32 and column.name not in self._packed
            if is_meant and is_small and not (element.is_float or element.is_time):
                found = found._replace(dtype="float32")
            figure = train.mean if impute == "mean" else train.median
            return found._replace(fill=figure if "float" in found.dtype else _whole(figure, found.dtype))
        if self._default(column) is not None:
            return found
        is_masked = self._options.masks and not (self._options.ragged and is_list(column.type))
        may_lack_numbers = found.needs_value or element.is_float
        fill = found.scaling.mean if found.scaling else found.fill  # so that a masked gap reads as 0
        return found._replace(
            fill=fill, refuses_gaps=may_lack_numbers and not is_masked, lacks_figures=bool(impute)
        )


def _whole(figure: float, dtype: str) -> Scalar:
    return figure > 0.5 if dtype == "bool" else min(round(figure), int(np.iinfo(dtype).max))


class Finisher:
    """Makes a batch's numbers of stored ones, for the columns of one matrix or the elements of one list."""

    def __init__(self, treatments: Sequence[Treatment]) -> None:
        self.treatments, self.dtype = treatments, np.dtype(treatments[0].dtype)
        self.stored = np.dtype(element_of(treatments[0].column.type).dtype)
        self.checked = [place for place, one in enumerate(treatments) if one.is_checked]
        """The columns in which a gap raises."""
        self.checked_ids = [place for place in self.checked if treatments[place].column.holds_ids]
        """Those of them in which a gap is the id 0."""
        self._scales = any(one.scaling for one in treatments)
        self._work = np.dtype(np.float64) if self._scales and self.stored != np.float32 else self.dtype
        with np.errstate(over="ignore"):
            self._fills = np.array([one.fill for one in treatments], self._work)
            self._means = np.array([one.scaling.mean if one.scaling else 0 for one in treatments], self._work)
            self._stds = np.array([one.scaling.std if one.scaling else 1 for one in treatments], self._work)
        self._stds[self._stds == 0] = 1
        self.needs_gaps = bool(self.checked) or bool(self._fills.any())
        """Whether it is not enough for gaps to hold 0."""

    def finish(self, values: Array, gaps: Array | None) -> Array:
        """Fill and scale stored values, perhaps in place."""
        values = values.astype(self._work, copy=False)
        if gaps is not None:
            np.copyto(values, self._fills, where=gaps)
        if self._scales:
            values -= self._means
            values /= self._stds
        return values.astype(self.dtype, copy=False)


def refusal(gaps: Collection[Treatment], where: str, manifest: Manifest) -> MissingValueError:
    """Explain that these columns have gaps in some rows, and what can be done about it."""
    sentences = []
    if answers := [one.column.name for one in gaps if one.is_answer]:
        dropping = settings({f"columns.{name}.if_missing": "drop" for name in answers[:_NAMES_SHOWN]})
        sentences.append(
            f"A label or a weight is missing {where}: {_some(answers)}. To leave such rows out, set "
            f"{dropping} and rebuild the dataset. Or give it a default that the loss ignores, in the spec "
            "or in defaults=. To read the features alone, pass label=None."
        )
        if any(name in manifest.settings.column_exprs for name in answers):
            sentences.append("if_missing goes by the cell. Where its expr gives NULL, use where instead.")
    if features := [one.column.name for one in gaps if not one.is_answer]:
        has_figures = manifest.statistics and manifest.split_rows().get(TRAIN)
        impute, others = ("mean", '"median", "zero"') if has_figures else ("zero", "a default in the spec")
        has_lists = any(is_list(one.column.type) for one in gaps)  # which a glob skips
        keys = features[:_NAMES_SHOWN] if has_lists or len(features) == 1 else ["*"]
        imputing = settings({f"columns.{key}.impute": impute for key in keys})
        sentences.append(
            f'Numbers are missing {where}: {_some(features)}. Pass impute="{impute}", or for all readers and '
            f"servers set {imputing} in the spec, and convert again. You can also use {others}, defaults= "
            "or masks=True."
        )
    if empty := [one.column.name for one in gaps if one.lacks_figures]:
        sentences.append(f"No mean or median serves {_some(empty)}, with no number in the split {TRAIN}.")
    return MissingValueError(" ".join(sentences))


def _some(names: Sequence[str]) -> str:
    return few(list(map(quoted, dict.fromkeys(names))), _NAMES_SHOWN)

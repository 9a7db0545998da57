"""Which columns make up a batch, under which names, and what stands in for missing values."""

import warnings
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar

from shardmill.documents.columns import Scalar
from shardmill.documents.manifest import Manifest
from shardmill.errors import ShardmillWarning, UsageError
from shardmill.messages import suggestion
from shardmill.table.types import element_of
from shardmill.training.options import Names, Options, listed

T = TypeVar("T")


class Feature(NamedTuple):
    """A column or a vector. `columns` are positions in the manifest."""

    columns: tuple[int, ...]
    vector: bool


class Selection:
    """The features and labels that a reader was asked for, checked against the manifest."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        self.manifest, self.masks, self._label = manifest, options.masks, options.label
        self.ragged = options.ragged
        self._positions = {column.name: position for position, column in enumerate(manifest.columns)}
        self._known = {name: Feature((position,), vector=False) for name, position in self._positions.items()}
        for name, members in manifest.vectors.items():
            self._known[name] = Feature(tuple(self._positions[member] for member in members), vector=True)
        labels = {name: self._find(name) for name in listed(options.label)}
        inputs = {name: self._known[name] for name in self._names(options.columns) if name not in labels}
        self.inputs, self.labels = list(inputs), labels
        self.features = inputs | labels
        self.columns = sorted({column for feature in self.features.values() for column in feature.columns})
        self._defaults = self._overrides(options.defaults or {})
        self._check(inputs, labels)

    def has_default(self, position: int) -> bool:
        """Say whether the spec or the caller chose what a missing value of this column reads as."""
        return self._defaults.get(position, self.manifest.columns[position].default) is not None

    def default(self, position: int) -> Scalar:
        """Give what a missing value of this column, or a list's padding, reads as."""
        column = self.manifest.columns[position]
        value = self._defaults.get(position, column.default)
        if value is not None:
            return value
        return element_of(column.type).zero

    def batch(self, values: Mapping[str, T], present: Mapping[str, T]) -> Any:
        """Arrange the values and masks of `features` as readers give them. A ragged list has no mask."""
        inputs = {name: values[name] for name in self.inputs}
        if self.masks:
            inputs |= {_mask_name(name): present[name] for name in self.inputs if name in present}
        if self._label is None:
            return inputs
        if isinstance(self._label, str):
            return inputs, values[self._label]
        return inputs, {name: values[name] for name in self._label}

    def _names(self, patterns: Names | None) -> list[str]:
        if patterns is None:
            packed = {member for members in self.manifest.vectors.values() for member in members}
            return [*self.manifest.vectors, *(name for name in self._positions if name not in packed)]
        return [name for pattern in listed(patterns) for name in self._matches(pattern)]

    def _matches(self, pattern: str) -> list[str]:
        """Expand a pattern. A name stands for itself, even if it looks like a glob."""
        return [pattern] if pattern in self._known else columns_matching(self.manifest, pattern)

    def _find(self, name: str) -> Feature:
        if name not in self._known:
            raise _unknown(self.manifest, name)
        return self._known[name]

    def _overrides(self, defaults: Mapping[str, Scalar]) -> dict[int, Scalar]:
        """Check the caller's defaults, and key them by the positions of their columns."""
        found = {}
        for name in sorted(defaults, key=lambda name: not self._find(name).vector):  # a member's own wins
            for position in self._find(name).columns:
                column = self.manifest.columns[position]
                if not element_of(column.type).takes_default(defaults[name]):
                    raise UsageError(
                        f"The default {defaults[name]!r} does not fit {name!r}, a {column.type}."
                    )
                found[position] = defaults[name]
        return found

    def _check(self, inputs: dict[str, Feature], labels: dict[str, Feature]) -> None:
        if not self.features:
            raise UsageError("columns is empty. Leave it out to read every column.")
        for name in inputs if self.masks else ():
            if _mask_name(name) in inputs:
                raise UsageError(
                    f"The mask of {name!r} would hide the column {_mask_name(name)!r}. Read one."
                )
        answers = {column for label in labels.values() for column in label.columns}
        for name, feature in inputs.items():
            if answers.intersection(feature.columns):
                warnings.warn(
                    f"The feature {name!r} gives away the label, which shares a column.",
                    ShardmillWarning,
                    stacklevel=1,
                )


def columns_matching(manifest: Manifest, glob: str) -> list[str]:
    """List the columns that match a glob, and raise if none does. A glob never stands for a vector."""
    if names := [column.name for column in manifest.columns if fnmatchcase(column.name, str(glob))]:
        return names
    raise _unknown(manifest, glob)


def _unknown(manifest: Manifest, name: str) -> UsageError:
    known = [*(column.name for column in manifest.columns), *manifest.vectors]
    advice = suggestion(str(name), known, repr) or " `shardmill show` lists them."
    return UsageError(f"Version {manifest.version} has no column or vector {name!r}.{advice}")


def _mask_name(name: str) -> str:
    return f"{name}_present"

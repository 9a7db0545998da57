"""Which columns make up a batch, under which names, and how each is read."""

import operator
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import reduce
from typing import Any, NamedTuple

from shardmill.errors import UsageError
from shardmill.format.manifest import Manifest
from shardmill.messages import few, settings, suggestion
from shardmill.read.features import Treatment, Treatments, refusal
from shardmill.read.figures import VersionFigures
from shardmill.read.options import FROM_SPEC, Options, listed
from shardmill.rows.types import element_of
from shardmill.schema.leaks import Inputs, inputs_of, leaks
from shardmill.schema.specs import published_spec
from shardmill.spec.columns import Scalar

_NAMES_SHOWN = 30


class Feature(NamedTuple):
    """A column or a vector. `columns` are positions in the manifest."""

    columns: tuple[int, ...]
    vector: bool


class Selection:
    """The features, labels and weights that a reader was asked for, checked against the manifest.

    With `features_only`, as for serving, the label only says what is no feature.
    """

    def __init__(
        self, manifest: Manifest, options: Options, figures: VersionFigures, *, features_only: bool = False
    ) -> None:
        self.manifest, self.masks, self.ragged = manifest, options.masks, options.ragged
        self._options, self._figures = options, figures
        positions = {column.name: position for position, column in enumerate(manifest.columns)}
        self._known = {name: Feature((position,), vector=False) for name, position in positions.items()}
        for name, members in manifest.vectors.items():
            self._known[name] = Feature(tuple(positions[member] for member in members), vector=True)
        label = manifest.roles.label if options.label is FROM_SPEC else options.label
        labels = {name: self._find(name) for name in listed(label)}
        made = {name: what for name, what in manifest.settings.made_columns.items() if name in positions}
        self.inputs = self._input_names([*manifest.roles.names, *made, *labels])
        self._check_leaks(labels)
        self._label = None if features_only else label
        weights = [manifest.roles.weight, *(name for name, what in made.items() if what == "weight")]
        is_weighted = bool(labels) and not features_only
        self._weights = [
            name for name in dict.fromkeys(weights) if is_weighted and name and name not in labels
        ]
        answers = [] if features_only else [*labels, *self._weights]
        self.features = {name: self._known[name] for name in (*self.inputs, *answers)}
        self._check_names()
        self.columns = sorted({column for feature in self.features.values() for column in feature.columns})
        self.treatments = self._treatments(answers, features_only)
        """How each column of each of `features` is read."""

    def check_gaps(self) -> None:
        """Raise now if reading would come to a gap that nothing fills, as far as the figures show that."""
        splits = listed(self._options.split)
        if self._options.sources is not None:  # they may have none of the splits' gaps
            return
        if not (checked := [one for own in self.treatments.values() for one in own if one.is_checked]):
            return
        missing, nans = self._figures.with_gaps(splits)
        found = [
            one
            for one in checked
            if (name := one.column.name) in nans or (one.needs_value and name in missing)
        ]
        if found:
            raise refusal(found, f"in the split {' or '.join(splits)}", self.manifest)

    def batch(self, values: Mapping[str, Any], present: Mapping[str, Any]) -> Any:
        """Arrange the values and masks of `features` as readers give them. A ragged list has no mask."""
        inputs = {name: values[name] for name in self.inputs}
        if self.masks:
            inputs |= {mask_name(name): present[name] for name in self.inputs if name in present}
        if self._label is None:
            return inputs
        is_one = isinstance(self._label, str)
        label = values[str(self._label)] if is_one else {name: values[name] for name in self._label}
        if not self._weights:
            return inputs, label
        return inputs, label, reduce(operator.mul, (values[name] for name in self._weights))

    def _input_names(self, roles: Sequence[str]) -> list[str]:
        """List the features. A column with a role is one only by its name, and not if `label=` has it."""
        vectors, options = self.manifest.vectors, self._options
        others = {*roles, *(member for name in roles for member in vectors.get(name, ()))}
        if options.columns is None:
            others.update(*vectors.values())
            return [name for name in dict.fromkeys((*vectors, *self._known)) if name not in others]
        names: list[str] = []
        for pattern in listed(options.columns):  # a name stands for itself, even if it looks like a glob
            if pattern in self._known:
                names.append(pattern)
            else:
                names += [name for name in columns_matching(self.manifest, pattern) if name not in others]
        passed = () if options.label is FROM_SPEC else listed(options.label)
        return [name for name in dict.fromkeys(names) if name not in passed]

    def _treatments(self, answers: Sequence[str], features_only: bool) -> dict[str, list[Treatment]]:
        columns, defaults = self.manifest.columns, self._overrides(self._options.defaults or {})
        rules = Treatments(self.manifest, self._options, self._figures, defaults, is_served=features_only)
        places = list({at for name in self.inputs if name not in answers for at in self._known[name].columns})
        treated = dict(zip(places, rules.of_features([columns[at] for at in places]), strict=True))
        found = {
            name: [rules.of_answer(columns[at]) if name in answers else treated[at] for at in feature.columns]
            for name, feature in self.features.items()
        }
        multiplied = self._weights if len(self._weights) > 1 else ()
        for name, own in found.items():
            if name in multiplied or any(one.scaling for one in own):  # a vector has one type
                found[name] = [one._replace(dtype="float32") for one in own]
        return found

    def _check_leaks(self, labels: Mapping[str, Feature]) -> None:
        """Raise if the features give a label away. The spec's label was checked with its default features."""
        if not labels or (self._options.label is FROM_SPEC and self._options.columns is None):
            return
        vectors = self.manifest.vectors
        answers = [member for name in labels for member in vectors.get(name, [name])]
        features = {name: vectors.get(name, (name,)) for name in self.inputs if name not in labels}
        inputs = self._derivations(answers)
        if not (found := list(leaks(answers, features, inputs))):
            return
        guilty = {column for leak in found for column in leak.columns}
        others = [
            one
            for name, members in features.items()
            for one in ([name] if guilty.isdisjoint(members) else members)
            if one not in guilty
        ]
        label = list(labels) if labels.keys() - {str(self._options.label)} else self._options.label
        raise UsageError(
            f"{found[0].finding} So that the model cannot see the answer, name the other features: "
            f"columns=[{few(list(map(repr, others)), _NAMES_SHOWN)}]. Or set "
            f"{settings({'label': label})} "
            "in the spec, and converting says what else to change."
        )

    def _derivations(self, labels: Sequence[str]) -> Inputs:
        """Find what columns are made from, if that could bear on these labels. Parsing SQL takes a while."""
        manifest = self.manifest
        exprs, derive = manifest.settings.column_exprs, manifest.settings.derive
        keys = (key for lookup in manifest.settings.lookups.values() for key in lookup.inputs)
        text = " ".join([*derive, *derive.values(), *exprs.values(), *keys]).lower().replace('"', "")
        names = [*labels, *(old for old, new in manifest.settings.rename.items() if new in labels)]
        has_expr = bool(exprs) and any(column.name in labels for column in manifest.inputs)
        if not (has_expr or any(name.lower().replace('"', "") in text for name in names)):
            return {}
        spec = published_spec(manifest, self._figures.folder)
        taken = {
            name: [f"{name}_{one.name}" for one in own.columns] for name, own in manifest.lookups.items()
        }
        return inputs_of(spec, [*manifest.read_columns(), *manifest.added], labels, taken)

    def _find(self, name: str) -> Feature:
        if name not in self._known:
            raise _unknown(self.manifest, name)
        return self._known[name]

    def _overrides(self, defaults: Mapping[str, Scalar]) -> dict[str, Scalar]:
        """Check the caller's defaults, and key them by the names of their columns."""
        found = {}
        for name in sorted(defaults, key=lambda name: not self._find(name).vector):  # a member's own wins
            for position in self._find(name).columns:
                column = self.manifest.columns[position]
                if not element_of(column.type).takes_default(defaults[name]):
                    raise UsageError(
                        f"The default {defaults[name]!r} does not fit {name!r}, a {column.type}."
                    )
                found[column.name] = defaults[name]
        return found

    def _check_names(self) -> None:
        if not self.features:
            raise UsageError("columns is empty, or has only labels, weights and keys. Name a feature.")
        for name in self.inputs if self.masks else ():
            if mask_name(name) in self.inputs:
                raise UsageError(f"The mask of {name!r} would hide the column {mask_name(name)!r}. Read one.")


def columns_matching(manifest: Manifest, glob: str) -> list[str]:
    """List the columns that match a glob, and raise if none does. A glob never stands for a vector."""
    if names := [column.name for column in manifest.columns if fnmatchcase(column.name, str(glob))]:
        return names
    raise _unknown(manifest, glob)


def _unknown(manifest: Manifest, name: str) -> UsageError:
    known = [*(column.name for column in manifest.columns), *manifest.vectors]
    advice = suggestion(str(name), known, repr) or " `shardmill show` lists them."
    return UsageError(f"Version {manifest.version} has no column or vector {name!r}.{advice}")


def mask_name(name: str) -> str:
    return f"{name}_present"

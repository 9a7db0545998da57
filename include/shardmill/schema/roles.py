"""Fitting `label`, `weight`, `keys`, `impute` and `standardize` to a dataset's columns."""

from collections.abc import Mapping, Sequence

from shardmill.errors import SpecError
from shardmill.format.recipe import Recipe
from shardmill.format.roles import PREDICTION, TRAIN, Roles
from shardmill.messages import a_type, quoted, settings
from shardmill.remedies import REBUILD
from shardmill.rows.types import element_of
from shardmill.schema.globs import ColumnNames
from shardmill.schema.leaks import have_one_origin, inputs_of, leaks
from shardmill.schema.row_filters import rename_advice
from shardmill.spec.columns import Column, ColumnSpec, Impute, is_list
from shardmill.spec.spec import Spec

_REBUILD = "and rebuild the dataset if it is published"


def roles_of(spec: Spec, recipe: Recipe) -> Roles:
    """Find the columns that the spec's roles mean. Raises if one does not suit, or if a label would leak."""
    if not (columns := {column.name: column for column in recipe.columns}):
        return Roles()
    names = ColumnNames(list(columns), spec)

    def picked(setting: str, stated: Sequence[str]) -> tuple[str, ...]:
        found = {one: [one] if one in recipe.vectors else names.pick([one]) for one in stated}
        for one in (one for one, own in found.items() if not own):
            raise SpecError(f"{setting} names {quoted(one)}, but no such column is stored.{names.hint(one)}")
        return tuple(dict.fromkeys(name for own in found.values() for name in own))

    labels, weights = picked("label", spec.labels), picked("weight", [spec.weight] if spec.weight else [])
    roles = Roles(
        label=labels[0] if isinstance(spec.label, str) and len(labels) == 1 else labels or None,
        weight=weights[0] if weights else None,
        keys=_members(picked("keys", spec.keys), recipe),
    )
    _check_weight(weights, labels, columns)
    if PREDICTION in roles.keys:
        raise SpecError(f"keys has {PREDICTION}, which predict adds. {rename_advice(PREDICTION)}")
    roles = _with_padding(_with_treatments(roles, spec, recipe), recipe)
    if roles.fitted and not (spec.statistics and TRAIN in spec.splits):
        change = "Give a split that name" if spec.statistics else "Set statistics: true"
        raise SpecError(
            f"columns.{roles.fitted[0]} has impute or standardize, which go by the statistics of the split "
            f"{TRAIN}. {change}, {_REBUILD}.",
            REBUILD,
        )
    _check_leaks(roles, spec, recipe)
    return roles


def _members(names: Sequence[str], recipe: Recipe) -> tuple[str, ...]:
    return tuple(member for name in names for member in recipe.vectors.get(name, [name]))


def _check_weight(weights: Sequence[str], labels: Sequence[str], columns: Mapping[str, Column]) -> None:
    for name in weights:
        column = columns.get(name)
        if len(weights) > 1 or not column or is_list(column.type) or not _has_numbers(column):
            raise SpecError(f"weight must name one column of numbers, which {quoted(name)} is not.")
        if name in labels:
            raise SpecError(f"{quoted(name)} cannot be both the label and the weight.")


def _has_numbers(column: Column) -> bool:
    """Tell whether a column holds quantities, or has had no value and so may yet."""
    return not column.holds_ids and not (column.bound and element_of(column.type).is_text)


def _with_treatments(roles: Roles, spec: Spec, recipe: Recipe) -> Roles:
    """Add `impute` and `standardize`. Under a glob they are only for features that are single numbers."""
    named = {spec.rename.get(key, key): rule for key, rule in spec.columns.items()} | spec.columns
    answers = set(_members([*roles.labels, *filter(None, [roles.weight])], recipe))
    whole_ids = {column.name for column in recipe.columns if column.holds_ids and column.type != "float32"}
    beside_ids = {name for own in recipe.vectors.values() if not whole_ids.isdisjoint(own) for name in own}
    impute: dict[str, Impute] = {}
    standardize = []
    for field in (field for field in recipe.fields if field.stored):
        column, rule = field.output, field.rule
        name, own = column.name, named.get(column.name, ColumnSpec())
        unsuited = _why_unsuited(column, answers)
        if unsuited and (own.impute or own.standardize):
            raise SpecError(f"columns.{name} cannot have impute or standardize: {unsuited}.")
        if unsuited or not column.bound:
            continue
        if is_list(column.type) or name in roles.keys:
            rule = own
        if rule.impute and (own.impute or rule.default is None):
            impute[name] = rule.impute
        if own.standardize and name in beside_ids:
            raise SpecError(f"columns.{name} cannot have standardize: its vector has ids, which stay whole.")
        if rule.standardize and name not in beside_ids:
            standardize.append(name)
    return roles.but(impute=impute, standardize=tuple(standardize))


def _with_padding(roles: Roles, recipe: Recipe) -> Roles:
    lists = {
        field.column.name: field for field in recipe.fields if field.stored and is_list(field.output.type)
    }
    rules = {name: field.history for name, field in lists.items() if field.history and not field.expr}
    return roles.but(
        widths={name: rule.last for name, rule in rules.items() if rule.last},
        padded_left=tuple(name for name, field in lists.items() if field.rule.pad == "left"),
    )


def _why_unsuited(column: Column, answers: set[str]) -> str | None:
    if column.name in answers:
        return "labels and weights are read as they are stored. For rows that lack one, set if_missing: drop"
    if not _has_numbers(column):
        return (
            f"it {'holds ids' if column.holds_ids else f'is {a_type(column.type)}'}, and those need numbers"
        )
    return None


def _check_leaks(roles: Roles, spec: Spec, recipe: Recipe) -> None:
    if not roles.labels:
        return
    homes = {member: name for name, members in recipe.vectors.items() for member in members}
    loose = {column.name: (column.name,) for column in recipe.columns if column.name not in homes}
    others = roles.names | spec.made_columns.keys()
    features = {name: own for name, own in (recipe.vectors | loose).items() if name not in others}
    labels, taken = _members(roles.labels, recipe), {one.name: one.taken for one in recipe.lookups}
    inputs = inputs_of(spec, [field.column.name for field in recipe.fields], labels, taken)
    for name, rule in ((field.column.name, field.history) for field in recipe.fields if field.history):
        for label in labels if rule.delay is None and name not in roles.labels else ():
            if rule.of and have_one_origin(rule.of, label, inputs):
                raise SpecError(
                    f"history.{name} is made of {quoted(rule.of)}, which tells the label {quoted(label)} "
                    "of earlier rows. A server has those only once they are known. Say how long that takes: "
                    f"set history.{name}.delay to a time such as 7d, or to 0 if they are known at once."
                )
    for finding, columns in leaks(labels, features, inputs):
        steps = []
        if keys := [name for name in columns if name not in roles.names]:
            steps.append(f"set {settings({'keys': [*spec.keys, *keys]})}")
        packed = [name for name in columns if name in homes]
        steps += [
            f"take {quoted(name)} out of vectors.{homes[name]}"
            for name in packed
            if any(spec.rename.get(str(one), one) == name for one in spec.vector(homes[name]).columns)
        ]
        remedy = " and ".join(steps)
        if packed:
            remedy = f"{remedy}, {_REBUILD}" if remedy else "rebuild the dataset"
        raise SpecError(
            f"{finding} So that the model cannot see the answer, {remedy}.", *([REBUILD] if packed else [])
        )

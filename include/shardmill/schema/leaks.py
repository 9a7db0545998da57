"""Finding features that give a label away."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardmill.messages import few, quoted
from shardmill.schema.globs import ColumnNames
from shardmill.spec.spec import Spec
from shardmill.transforms.sql import syntax

Inputs = Mapping[str, Collection[str]]
"""For each column with an expression: the columns that it is made from, its own cell among them if used."""


class Leak(NamedTuple):
    """How features give a label away, as a sentence, and the columns without which they would not."""

    finding: str
    columns: list[str]


def inputs_of(
    spec: Spec, columns: Sequence[str], labels: Collection[str], taken: Mapping[str, Collection[str]]
) -> Inputs:
    """Find what the spec makes each column from. `columns` are the sources', and `taken` each lookup's.

    A lookup's key counts only if it tells a label: columns that are looked up by one id are not related.
    """
    names = ColumnNames(list(dict.fromkeys((*columns, *spec.derive))), spec)

    def named_in(sql: str, setting: str) -> list[str]:
        return [names.in_expression(one) or one for one in syntax.columns_in(sql, setting)]

    inputs = {name: named_in(sql, f"derive.{name}") for name, sql in spec.derive.items()}
    for name, history in spec.history.items():  # it goes by a row's own key and time, but by others' values
        inputs[name] = [name, *map(names.own_name, (*history.by, *spec.order_by))]
    for name, rule in names.rules(spec.columns).items() if spec.expressions else ():
        if rule.expr is not None:
            used = named_in(rule.expr, f"columns.{name}.expr")
            own = [one for one in used if one == name or one.lower() == syntax.VALUE]
            others = [one for one in used if one not in own]
            inputs[name] = [*inputs.get(name, [name]), *others] if own else others
    for name, lookup in spec.lookups.items():
        by = map(names.own_name, lookup.inputs)
        if telling := [one for one in by if not {one, *_ancestors(one, inputs)}.isdisjoint(labels)]:
            inputs |= {column: [*inputs.get(column, [column]), *telling] for column in taken.get(name, ())}
    return inputs


def leaks(labels: Collection[str], features: Mapping[str, Sequence[str]], inputs: Inputs) -> Iterator[Leak]:
    """Find the leaks of some label columns. `features` has the columns of each feature."""
    given = dict.fromkeys(column for columns in features.values() for column in columns)
    ancestors = {column: _ancestors(column, inputs) for column in given if column in inputs}
    for label in labels:
        for name in (name for name, columns in features.items() if label in columns):
            yield Leak(f"The label {quoted(label)} is inside the feature {quoted(name)}.", [label])
        if derived := [column for column, found in ancestors.items() if label in found and column != label]:
            yield Leak(f"A feature is derived from the label {quoted(label)}: {_some(derived)}.", derived)
        if sources := _only_features(label, inputs, given, {label}):
            finding = f"The label {quoted(label)} is derived from nothing but features: {_some(sources)}."
            yield Leak(finding, sources)


def have_one_origin(column: str, other: str, inputs: Inputs) -> bool:
    """Tell whether two columns are one, or made from one."""
    own, others = ({one, *_ancestors(one, inputs)} for one in (column, other))
    return not own.isdisjoint(others)


def relatives(labels: Collection[str], inputs: Inputs) -> set[str]:
    """Find the columns that some labels are made from, and those that are made from them."""
    ancestors = {column: _ancestors(column, inputs) for column in inputs}
    derived = {column for column, found in ancestors.items() if not found.isdisjoint(labels)}
    return derived.union(*(ancestors.get(label, ()) for label in labels)).difference(labels)


def _ancestors(column: str, inputs: Inputs) -> set[str]:
    found = list(inputs.get(column, ()))
    for one in found:  # it grows
        found += [further for further in inputs.get(one, ()) if further not in found]
    return set(found)


def _only_features(column: str, inputs: Inputs, given: Collection[str], seen: set[str]) -> list[str]:
    """List the features that a column is made from. Empty if it rests on anything else too."""
    found: list[str] = []
    for one in inputs.get(column, ()):
        own = (
            [] if one in seen else [one] if one in given else _only_features(one, inputs, given, seen | {one})
        )
        if not own:
            return []
        found += own
    return list(dict.fromkeys(found))


def _some(names: Sequence[str]) -> str:
    return few(list(map(quoted, names)), 5)

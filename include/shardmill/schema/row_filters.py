"""Fitting `if_missing`, `unique`, `downsample` and `lineage` to a dataset's columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

from shardmill.errors import SpecError
from shardmill.format.claims import KeyFloats, Uniqueness
from shardmill.format.recipe import Field
from shardmill.messages import quoted, settings
from shardmill.schema.globs import ColumnNames
from shardmill.spec.columns import Column, ColumnSpec, ColumnType
from shardmill.spec.spec import Made, Spec

_TYPES: dict[Made, ColumnType] = {"weight": "float32", "source": "string", "offset": "int64"}


class NameTakenError(SpecError):
    """The spec adds a column under a name that a file has too."""


def if_missing_of(
    spec: Spec, rules: Mapping[str, ColumnSpec], stored: Collection[str]
) -> dict[str, Literal["drop", "reject"]]:
    """Say which columns a row must have. A glob stands only for columns that are stored."""
    judged = {*stored, *spec.columns, *(spec.rename.get(key) for key in spec.columns)}
    return {
        name: rule.if_missing
        for name, rule in sorted(rules.items())
        if rule.if_missing != "keep" and name in judged
    }


def uniqueness_of(
    spec: Spec, stored: Sequence[str], everything: ColumnNames, floats: KeyFloats
) -> Uniqueness | None:
    """Find the key. A glob stands for stored columns, and an unknown name stays, to be refused later."""
    if not spec.unique_key:
        return None
    kept = ColumnNames(stored, spec)
    key = {name for one in spec.unique_key for name in kept.pick([one]) or everything.pick([one]) or [one]}
    return Uniqueness(key=tuple(sorted(key)), drops=bool(spec.unique), floats=floats)


def made_fields(spec: Spec, taken: Collection[str]) -> list[Field]:
    """Make the fields that `downsample` and `lineage` add. `taken` are the names of all other columns."""
    for name, made in spec.made_columns.items():
        if name in taken:
            setting, advice = "lineage", rename_advice(name)
            if made == "weight":
                setting, advice = "downsample", f"{advice} Set downsample.weight to rename the added one."
            raise NameTakenError(
                f"{setting} adds the column {quoted(name)}, but there is one already. {advice}"
            )
    return [
        Field(column=Column(name=name, type=_TYPES[made]), binding="declared", made=made)
        for name, made in spec.made_columns.items()
    ]


def check_added_names(added: Mapping[str, Field], spec: Spec, taken: Collection[str]) -> None:
    """Raise if an added column has the name of a derived one, or is among the sources' `taken` names."""
    for name, field in added.items():
        assert field.added
        problem = f"{field.added.setting} adds the column {quoted(name)}, but there is one already"
        if name in spec.derive:
            raise SpecError(f"{problem} under derive. Give either another name.")
        if name in taken:
            raise NameTakenError(f"{problem}. {rename_advice(name)}")


def rename_advice(name: str) -> str:
    """Say how a source's column can make way for one that the spec adds."""
    return f"Set {settings({f'rename.{name}': f'own_{name}'})} to keep both."

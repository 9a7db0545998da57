"""Which columns make up each vector, and the type that they are stored as."""

from collections.abc import Mapping, Sequence

from shardmill.errors import SpecError
from shardmill.format.manifest import Manifest
from shardmill.messages import quoted
from shardmill.schema.globs import ColumnNames
from shardmill.spec.columns import MOST_IDS, ColumnSpec, ColumnType
from shardmill.spec.spec import Spec


def members_of(
    spec: Spec,
    published: Manifest | None,
    published_spec: Spec,
    stored: Sequence[str],
    everything: ColumnNames,
) -> dict[str, tuple[str, ...]]:
    """List each vector's columns, among those that are stored. A glob skips labels, weights and keys."""
    kept, vectors = set(stored), {}
    roles = {one: spec.vector(one).columns if one in spec.vectors else (one,) for one in spec.role_names}
    no_features = set(everything.pick(selector for own in roles.values() for selector in own))
    earlier = {column.name for column in published.columns} if published else set()
    owners: dict[str, str] = {}
    for name, stated in spec.vectors.items():
        selectors = spec.vector(name).columns
        fitting = [member for member in everything.pick(selectors) if member in kept]
        named = {spec.rename.get(str(one), one) for one in selectors}
        skipped = set() if name in roles else no_features - named
        members = tuple(member for member in fitting if member not in skipped)
        before = published.vectors.get(name, ()) if published else ()
        # A glob follows the source's order, which a later upload need not keep, and roles may have changed.
        same = set(before) <= set(fitting) and set(members) <= earlier
        vectors[name] = members = before if same and published_spec.vectors.get(name) == stated else members
        if name in kept:
            raise SpecError(f"vectors.{name} has the name of a column.")
        if not members:
            raise SpecError(f"vectors.{name} fits no feature that select and drop keep.")
        for member in members:
            if owners.setdefault(member, name) != name:
                raise SpecError(
                    f"The column {quoted(member)} is in two vectors, {owners[member]} and {name}."
                )
    return vectors


def member_types(
    spec: Spec, vectors: Mapping[str, Sequence[str]], rules: Mapping[str, ColumnSpec], stored: Sequence[str]
) -> dict[str, ColumnType]:
    """Give the type of each column that is in a vector."""
    types: dict[str, ColumnType] = {}
    for name, members in vectors.items():
        own = [rules.get(member, ColumnSpec()) for member in members]
        type_ = spec.vector(name).type or ("int32" if all(rule.makes_ids for rule in own) else "float32")
        for member, rule in zip(members, own, strict=True):
            if (rule.hash or 0) > MOST_IDS[type_]:
                raise SpecError(
                    f"columns.{member}.hash gives more ids than {type_} can tell apart. Put it in a vector "
                    "with type: int64."
                )
        if type_ != "float32" and f"missing/{name}" in (*stored, *vectors):
            raise SpecError(f"vectors.{name} keeps its gaps under the name missing/{name}, which is taken.")
        types |= dict.fromkeys(members, type_)
    return types

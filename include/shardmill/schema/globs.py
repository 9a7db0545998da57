"""The spec's names and globs, applied to the columns that a source has."""

import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import filter as glob_filter

from shardmill.errors import DataError, SpecError
from shardmill.format.cuts import SourceTable
from shardmill.messages import quoted, suggestion
from shardmill.schema.specs import laid_over
from shardmill.sources.partitions import partition_values
from shardmill.spec.columns import ColumnSpec
from shardmill.spec.name_ranges import counts_from_the_end, names_in, positions_in
from shardmill.spec.spec import Spec

Selector = int | str
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def shaped(table: SourceTable, spec: Spec) -> SourceTable:
    """Give a table the dataset's names, and the columns from its path."""
    if not table.names:
        return table
    names = tuple(spec.rename.get(name, name) for name in table.names)
    folders, constants = partition_values(table.file.uri), {}
    for name in spec.path_columns:
        if name not in folders and spec.names_path_columns:
            raise DataError(f"its path has no folder {name}=VALUE, which path_columns asks for.")
        # Some writers keep a partition's column in its files too.
        if name in folders and (spec.names_path_columns or spec.rename.get(name, name) not in names):
            constants[spec.rename.get(name, name)] = folders[name]
    seen: set[str] = set()
    for name in (*names, *constants):
        if name in seen:
            raise DataError(
                f"it would have two columns called {quoted(name)}. Change rename or path_columns."
            )
        seen.add(name)
    found = bool(constants) and not spec.names_path_columns
    return table.but(names=names, constants=constants, constants_found=found)


def unnamed_indexes(names: Iterable[str], spec: Spec, published: Container[str]) -> list[str]:
    """List the columns that are only a data frame's row labels, unless the spec or the dataset has them."""
    return [name for name in filter(_UNNAMED_INDEX.fullmatch, names) if not is_wanted(name, spec, published)]


def is_wanted(name: str, spec: Spec, published: Container[str]) -> bool:
    """Tell whether the dataset has a column, or the spec names it."""
    return name in published or any(name == selector for _, selector in _selectors(spec))


class ColumnNames:
    """Some column names, in order. A spec may call a renamed column by either of its names."""

    def __init__(self, names: Sequence[str], spec: Spec) -> None:
        self.all, self._spec, self._set = names, spec, set(names)

    def pick(self, selectors: Iterable[Selector]) -> list[str]:
        """List the names that the selectors fit, in their order. A name beats a position, range or glob."""
        return list(dict.fromkeys(name for selector in selectors for name in self._matching(selector)))

    def own_name(self, name: str) -> str:
        """Give the dataset's name for a column. One that fits none stays as it is, to be refused later."""
        return self._exact(name) or self._spec.rename.get(name, name)

    def not_dropped(self) -> list[str]:
        """List what `drop` leaves of columns that the spec adds, to which positions do not apply."""
        named = (one for one in self._spec.drop if isinstance(one, str))
        dropped = {name for one in named for name in self._matching(one, by_position=False)}
        return [name for name in self.all if name not in dropped]

    def kept(self) -> tuple[str, ...]:
        """List what `select` and `drop` leave. `path_columns` adds to `select`, if the spec sets it."""
        spec = self._spec
        from_path = spec.path_columns if spec.names_path_columns else ()
        chosen = self._set if spec.select is None else set(self.pick((*spec.select, *from_path)))
        chosen = chosen - set(self.pick(spec.drop))
        return tuple(name for name in self.all if name in chosen)

    def in_expression(self, name: str) -> str | None:
        """Find the column that a name in an expression stands for. Case counts only where it must."""
        if exact := self._exact(name):
            return exact
        known = {
            one: self._exact(one) for one in (*self.all, *self._spec.rename) if one.lower() == name.lower()
        }
        alike = set(filter(None, known.values()))
        return alike.pop() if len(alike) == 1 else None

    def hint(self, name: str) -> str:
        """Write a sentence to append to an error about a name that fits no column."""
        shown = ", ".join(map(quoted, self.all[:12])) + ", …" * (len(self.all) > 12)
        return suggestion(name, list(self.all)) or f" The columns are {shown}."

    def rules(self, columns: dict[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        """Give each column's settings: those under its own name, laid over those of globs that fit it."""
        rules: dict[str, ColumnSpec] = {}
        for key in sorted(columns, key=lambda key: self._exact(key) is not None):
            for name in self._matching(key, by_position=False):
                origin = f"The settings under columns that fit {quoted(name)}"
                rules[name] = laid_over(columns[key], rules[name], origin) if name in rules else columns[key]
        return rules | self._with_shared_settings(rules)

    def _with_shared_settings(self, rules: dict[str, ColumnSpec]) -> dict[str, ColumnSpec]:
        """Give each column that has a vocabulary the settings which any column states for that vocabulary."""
        own = {column: rule.vocabulary for column, rule in rules.items() if rule.vocabulary}
        stated: dict[str, dict[str, object]] = {}
        for column, vocabulary in own.items():
            name = vocabulary.name or column
            if name in own and own[name].name not in (None, name):
                raise SpecError(
                    f"columns.{column}.vocabulary is named after the column {quoted(name)}, whose own is "
                    f"called {quoted(own[name].name or '')}. To share that one, give that name."
                )
            for key in vocabulary.model_fields_set - {"name"}:
                value = getattr(vocabulary, key)
                if stated.setdefault(name, {}).setdefault(key, value) != value:
                    raise SpecError(
                        f"columns.{column}.vocabulary.{key} differs from that of another column which "
                        f"shares the vocabulary {quoted(name)}. Set it for only one of them."
                    )
        shared = {}
        for column, vocabulary in own.items():
            vocabulary = vocabulary.but(**stated.get(vocabulary.name or column, {}))
            if unknown := [split for split in vocabulary.splits if split not in self._spec.splits]:
                raise SpecError(
                    f"columns.{column}.vocabulary is fitted on the split {unknown[0]}, which splits lacks. "
                    "Set its splits."
                )
            shared[column] = rules[column].but(vocabulary=vocabulary)
        return shared

    def check_all_used(self, published: Spec | None) -> None:
        """Raise if a new selector fits nothing. Ignoring such a typing mistake would change the data."""
        accepted = set(_selectors(published)) if published else set()
        for setting, selector in _selectors(self._spec):
            if (setting, selector) in accepted:
                continue
            for one in self._spelled_out(selector):
                if not self._matching(one, by_position=setting not in ("columns", "rename", "unique")):
                    name = str(one)
                    raise SpecError(
                        f"{setting} names {quoted(name)}, but there is no such column.{self.hint(name)}"
                    )

    def _exact(self, name: str) -> str | None:
        return next((one for one in (name, self._spec.rename.get(name)) if one in self._set), None)

    def _matching(self, selector: Selector, *, by_position: bool = True) -> list[str]:
        if exact := self._exact(str(selector)):
            return [exact]
        if by_position and self._spec.path_columns and not self._spec.names_path_columns:
            self._refuse_from_the_end(str(selector))
        if isinstance(selector, int):
            return [self.all[selector - (selector > 0)]] if 0 < abs(selector) <= len(self.all) else []
        if by_position and (positions := positions_in(selector, len(self.all))) is not None:
            return [self.all[position] for position in positions]
        if (names := names_in(selector)) != [selector]:
            return self.pick(names)
        return glob_filter(self.all, selector) if re.search(r"[*?\[]", selector) else []

    def _refuse_from_the_end(self, selector: str) -> None:
        if counts_from_the_end(selector):
            names = ", ".join(self._spec.path_columns)
            raise SpecError(
                f"{selector} counts from the last column, which could be a file's or a partition's. Name the "
                f"columns, or set path_columns to [{names}] to count the partitions, or to [] to do without."
            )

    def _spelled_out(self, selector: Selector) -> Sequence[Selector]:
        return [selector] if isinstance(selector, int) or self._exact(selector) else names_in(selector)


def _selectors(spec: Spec) -> list[tuple[str, Selector]]:
    uses: dict[str, Iterable[Selector]] = {
        "select": spec.select or (),
        "drop": spec.drop,
        "columns": spec.columns,
    }
    uses |= {"rename": spec.rename, "split_by": spec.split_by, "unique": spec.unique_key}
    uses |= {f"vectors.{name}": spec.vector(name).columns for name in spec.vectors}
    return [(setting, selector) for setting, selectors in uses.items() for selector in selectors]

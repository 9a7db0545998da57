"""Fitting the spec's expressions to a dataset: the columns that they name, and the types that they give."""

from collections.abc import Iterator, Sequence

from shardmill.errors import SpecError
from shardmill.format.recipe import Field, Formula, Recipe
from shardmill.messages import a_type, few, quoted
from shardmill.schema.globs import ColumnNames
from shardmill.schema.history import unsuitable_results, with_result_types
from shardmill.sources import kinds
from shardmill.spec.columns import ColumnSpec, ColumnType, element_type, is_list
from shardmill.spec.spec import Spec
from shardmill.transforms.sql import syntax
from shardmill.transforms.sql.evaluation import UnsuitableError, result_type
from shardmill.transforms.sql.queries import input_name, input_type
from shardmill.transforms.sql.results import can_store
from shardmill.transforms.sql.syntax import VALUE

ID_SOURCES = ("string", "int32", "int64")
"""The element types that ids can be made of."""
_FOR_CELLS = ("labels", "format", "separator")


def expr_of(name: str, sql: str, names: ColumnNames, wanted: ColumnType | None) -> Formula:
    """Fit a column's `expr`. A name that fits no column stays as it is, for `check_names` to find."""
    written = syntax.columns_in(sql, f"columns.{name}.expr")
    meant = {one: name if one.lower() == VALUE else names.in_expression(one) or one for one in written}
    return Formula(sql=sql, names=meant, wanted=wanted)


def derive_of(
    name: str, spec: Spec, rule: ColumnSpec, names: ColumnNames, wanted: ColumnType | None
) -> Formula:
    """Fit the expression of a derived column, which may use those that are derived before it."""
    sql, setting, derived = spec.derive[name], f"derive.{name}", list(spec.derive)
    meant = {one: names.in_expression(one) or one for one in syntax.columns_in(sql, setting)}
    for written, column in meant.items():
        if column in derived[derived.index(name) :]:
            problem = "it can use only the source's columns, and those that are derived above it."
            raise syntax.error_about_name(sql, setting, written, problem)
    for key in _FOR_CELLS:
        if getattr(rule, key):
            raise SpecError(f"columns.{name}.{key} reads a cell, but {name} is derived. Do it in {setting}.")
    if rule.scaled:  # on lines of their own, since the expression may end in a comment
        sql = f"({sql}\n) * {_number(rule.scale)} + {_number(rule.offset)}"
    return Formula(sql=sql, names=meant, wanted=wanted)


def conditions_of(spec: Spec, names: ColumnNames) -> dict[str, Formula]:
    """Fit `where` and `downsample.where`."""
    conditions = {}
    for setting, sql in spec.conditions.items():
        meant = {one: names.in_expression(one) or one for one in syntax.columns_in(sql, setting)}
        for written, column in meant.items():
            if setting == "where" and column in spec.derive:
                problem = f"it comes before derive. Write out the expression of {quoted(column)} here."
                raise syntax.error_about_name(sql, setting, written, problem)
        conditions[setting] = Formula(sql=sql, names=meant)
    return conditions


def _number(number: float) -> str:
    return f"({number})" if isinstance(number, int) else f"'{number!r}'::DOUBLE"


def check_names(spec: Spec, columns: Sequence[str]) -> None:
    """Raise if an expression names something that is neither among these columns nor derived."""
    names = ColumnNames([*columns, *spec.derive], spec)
    for setting, sql in spec.expressions.items():
        is_expr = setting.startswith("columns.")
        for written in syntax.columns_in(sql, setting):
            if not (is_expr and written.lower() == VALUE) and not names.in_expression(written):
                problem = (
                    f"there is no column {quoted(written)}.{names.hint(written)} Text goes in single quotes."
                )
                raise syntax.error_about_name(sql, setting, written, problem)


def typed(recipe: Recipe, seen: Sequence[int]) -> Recipe:
    """Settle every field's type. `seen` has the kinds of each field's cells.

    An expression that does not suit those types gets none, and `unsuitable` says why.
    """
    recipe = kinds.with_cell_types(recipe, seen)
    if not (late := recipe.late):
        return _with_formula_types(recipe)

    def with_typed(whole: Recipe, side: Recipe, *, after: bool) -> Recipe:
        side = _with_formula_types(side)
        pairs = zip(whole.fields, side.fields, strict=True)
        fields = tuple(new if (old.column.name in late) == after else old for old, new in pairs)
        return whole.but(fields=fields, conditions=whole.conditions | side.conditions)

    recipe = with_result_types(with_typed(recipe, recipe.before_history(), after=False))
    return with_typed(recipe, recipe.after_history(), after=True)


def _with_formula_types(recipe: Recipe) -> Recipe:
    if not recipe.has_formulas:
        return recipe
    fields = {field.column.name: field for field in recipe.fields}

    def fitted(name: str | None, formula: Formula) -> Formula:
        for used in formula.names.values():
            derive(used)
        try:
            return formula.but(
                gives=_result_type(None if name is None else fields[name], formula, fields, recipe)
            )
        except UnsuitableError:
            return formula.but(gives=None)

    def derive(name: str) -> None:
        if name in done:
            return
        done.add(name)
        for used in fields[name].inputs:
            derive(used)
        if formula := fields[name].derive:
            formula = fitted(name, formula)
            column = formula.column(name).but(length=fields[name].rule.length)
            fields[name] = fields[name].but(derive=formula, column=column)

    done: set[str] = set()
    for name in list(fields):
        derive(name)
        if expr := fields[name].expr:
            fields[name] = fields[name].but(expr=fitted(name, expr))
    conditions = {setting: fitted(None, formula) for setting, formula in recipe.conditions.items()}
    return recipe.but(fields=tuple(fields.values()), conditions=conditions)


def unsuitable(recipe: Recipe) -> Iterator[tuple[SpecError, list[Field]]]:
    """Give the error of each expression that has no type, with the source's fields that it rests on."""
    yield from _unsuitable_formulas(recipe.before_history())
    if recipe.late:
        yield from unsuitable_results(recipe)
        named = recipe.named
        sources = [field for field in recipe.fields if field.from_source and field.column.name in named]
        yield from ((error, sources) for error, _ in _unsuitable_formulas(recipe.after_history()))


def _unsuitable_formulas(recipe: Recipe) -> Iterator[tuple[SpecError, list[Field]]]:
    fields = {field.column.name: field for field in recipe.fields}
    of_fields = (
        (f"derive.{name}" if formula is field.derive else f"columns.{name}.expr", formula, field)
        for name, field in fields.items()
        for formula in field.formulas
    )
    for setting, formula, owner in (*((*pair, None) for pair in recipe.conditions.items()), *of_fields):
        inputs = [fields[used] for used in formula.names.values()]
        if formula.gives or any(one.derive and not one.derive.gives for one in inputs):
            continue
        try:
            _result_type(owner, formula, fields, recipe)
        except UnsuitableError as error:
            yield syntax.error_at(formula.sql, setting, f"{error}."), _sources_of(formula, fields)


def _sources_of(formula: Formula, fields: dict[str, Field]) -> list[Field]:
    inputs = (fields[name] for name in formula.names.values())
    return [
        one for field in inputs for one in (_sources_of(field.derive, fields) if field.derive else [field])
    ]


def _result_type(
    field: Field | None, formula: Formula, fields: dict[str, Field], recipe: Recipe
) -> ColumnType:
    """Find the type of the expression of a field, or of a condition, which has none."""
    inputs = {written: fields[name] for written, name in formula.names.items()}
    for one in inputs.values():
        if not one.column.bound or (one.derive and not one.derive.gives):
            raise UnsuitableError(
                f"the column {quoted(one.column.name)} has no value, so its type is not known. "
                f"Declare columns.{one.column.name}.type"
            )
    names = {written: input_name(number) for number, written in enumerate(inputs)}
    types = [(names[written], input_type(one)) for written, one in inputs.items()]
    try:
        gives = result_type(syntax.renamed(formula.sql, names), types)
    except UnsuitableError as error:
        read = few([f"{written} is {a_type(input_type(one))}" for written, one in inputs.items()], 5)
        advice = f". Here {read}: use CAST, or declare a type under columns" if inputs else ""
        raise UnsuitableError(f"{error}{advice}") from None
    if field is None:
        if gives != "bool":
            raise UnsuitableError(f"it gives {a_type(gives)}, where a condition such as x > 0 is needed")
        return gives
    if formula.wanted and not can_store(gives, formula.wanted):
        raise UnsuitableError(f"it gives {a_type(gives)}, where {a_type(formula.wanted)} is needed. Use CAST")
    last = formula is field.formulas[-1]
    if field.id_type and last and element_type(formula.wanted or gives) not in ID_SOURCES:
        raise UnsuitableError(f"it gives {a_type(gives)}, but ids are made of text or integers. Use CAST")
    if (
        field.id_type
        and last
        and is_list(gives)
        and any(field.column.name in own for own in recipe.vectors.values())
    ):
        raise UnsuitableError(f"it gives {a_type(gives)}, but a vector holds numbers")
    return gives

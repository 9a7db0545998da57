"""Refuses the files whose dates would take an ambiguous order of day and month from other files."""

from collections.abc import Sequence

from shardmill.build.planning.survey import Survey
from shardmill.errors import DataError
from shardmill.format.recipe import Field
from shardmill.format.sources import SourceFile
from shardmill.messages import quoted
from shardmill.schema.globs import ColumnNames
from shardmill.schema.recipes import Schema
from shardmill.sources import kinds


def with_ambiguous_dates(schema: Schema, surveys: Sequence[Survey]) -> dict[SourceFile, DataError]:
    """Give the reason to refuse each file that has dates such as 03/04/2026, which nothing settles."""
    refused = {}
    for survey in surveys:
        file = survey.table.file
        names = {name for name, seen in survey.kinds.items() if seen & kinds.EITHER_ORDER}
        for field in schema.recipe(survey.stored, survey.table.available).fields if names else ():
            name = field.column.name
            if name not in names or field.rule.format or not _holds_dates(field, survey.kinds[name]):
                continue
            if (reason := _why_ambiguous(schema, survey, field, surveys)) and not _is_published(schema, file):
                refused[file] = DataError(
                    f"{file.uri}, column {quoted(name)}: its dates could have the day or the month first. "
                    f"The other files do not settle that, as {reason}. "
                    f"Set columns.{name}.format to day_first or month_first."
                )
    return refused


def _holds_dates(field: Field, seen: int) -> bool:
    if field.binding == "inferred":
        return not seen & kinds.VALUE & ~kinds.DATES
    return field.column.type == "timestamp"


def _why_ambiguous(schema: Schema, survey: Survey, field: Field, surveys: Sequence[Survey]) -> str:
    name, published = field.column.name, schema.published
    seen, order = survey.kinds[name], field.column.format
    if seen & (kinds.DAY_MONTH | kinds.MONTH_DAY):
        contrary = order and kinds.date_order(seen) not in (None, order)
        return "some of its dates have the other order" if contrary else ""
    if published and order:
        old = schema.published_spec
        rule = ColumnNames(list(published.read_columns()), old).rules(old.columns).get(name)
        if rule and rule.format:
            return "the spec no longer has the format in which they were read"
        others = (source.dialect for source in published.source_list.newest_first())
    else:
        showing = [one for one in surveys if kinds.date_order(one.kinds.get(name, 0))]
        others = (one.table.dialect for one in showing or [survey])
    # Another delimiter means another program or locale.
    alike = survey.table.format != "csv" or any(
        one.delimiter == survey.table.dialect.delimiter for one in others
    )
    return "" if alike else "this one has another delimiter"


def _is_published(schema: Schema, file: SourceFile) -> bool:
    """Tell whether a file is only converted again, and so must be read as it was."""
    namesakes = schema.published.source_list.named([file.uri]) if schema.published else ()
    return any(source.key == file.id for source in namesakes)

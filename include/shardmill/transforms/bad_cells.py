"""Wording the fault of a record that is bad because of one cell."""

from shardmill.documents.columns import is_list
from shardmill.documents.plans import Field
from shardmill.messages import a_type, quoted
from shardmill.sources.records import BAD_CELL, Explanation, Records


def faulty_field(records: Records, record: int) -> int:
    """Give the index of the field whose cell makes a record bad. It is negative for any other fault."""
    return int(records.faults[record]) - BAD_CELL


def bad_cell(records: Records, record: int, field: Field, problem: str, advice: str) -> Explanation:
    column = f"column {quoted(field.column.name)}"
    value = quoted(records.cell(record, faulty_field(records, record)))
    return Explanation(f"{column} {problem}", f"{column}: {value} {problem}", advice)


def not_of_its_type(records: Records, record: int, field: Field, advice: str | None = None) -> Explanation:
    """Explain a cell that has no value of its column's type."""
    column, setting = field.column, f"columns.{field.column.name}"
    if column.type == "timestamp":
        problem = f"is not a timestamp ({column.format})" if column.format else "is not a timestamp"
        advice = f"Set {setting}.format to day_first, month_first or a strptime format, or use csv.missing."
    else:
        binds = field.binding == "declared" or is_list(column.type)
        problem = f"is not {a_type(column.type) if binds else 'a number'}"
    return bad_cell(
        records, record, field, problem, advice or f"Add it to csv.missing, or change {setting}.type."
    )

"""Writes the notes on a source that can be published, for its owner."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from shardmill.format.plans import Diagnosis
from shardmill.format.receipts import Findings
from shardmill.format.recipe import Field
from shardmill.messages import quoted, settings
from shardmill.schema.refusals import first_cell, only_separated
from shardmill.sources import kinds
from shardmill.sources.chain import SpanChain
from shardmill.spec.columns import element_type, is_list


def remarks(chain: SpanChain, findings: Findings, fields: Sequence[Field]) -> Iterator[str]:
    """Write the notes on one source's records."""
    uri = chain.table.file.uri
    if not chain.records:
        yield f"{uri} has no rows{'' if chain.table.names else ': it is empty'}."
    if findings.multiline_records:
        yield f"{uri}: records that span lines: {findings.multiline_records:,}."
    if findings.empty_rows and len(fields) > 1:
        yield f"{uri}: rows with no value: {findings.empty_rows:,}. csv.skip_empty_rows leaves them out."
    if findings.warning:
        yield f"{uri}: {findings.warning}"


def on_text_columns(
    sources: Sequence[tuple[SpanChain, Findings]], fields: Sequence[Field], diagnoses: Mapping[str, Diagnosis]
) -> Iterator[str]:
    """Write one note on each column that stays text, though it looks like numbers, dates or lists.

    `fields` have their settled types. Advice comes from `diagnoses`, where it was tried on the samples.
    """
    sources = [(chain, findings) for chain, findings in sources if findings.kinds]
    for index, field in enumerate(fields):
        if field.binding != "inferred" or field.column.type != "string":
            continue
        name, diagnosis = field.column.name, diagnoses.get(field.column.name)
        needing = [
            one for one in sources if kinds.inferred(one[1].kinds[index], field.rule) in ("string", None)
        ]
        reasons = (_why_text(*source, index, field) for source in needing)
        if found := next(filter(None, reasons), None):
            advice = diagnosis.advice if diagnosis and diagnosis.advice else found.advice
            yield f"{found.reason} {advice}".strip()
        elif diagnosis and field.column.bound:
            yield f"column {quoted(name)} {diagnosis.reason} {diagnosis.advice}".strip()
        elif typed := [chain for chain, own in sources if _has_a_type(own.kinds[index], field)]:
            whole = f"{typed[0].table.file.uri}, column {quoted(name)}"
            yield f"{whole}: its values are text, because another file's cells are."


def _has_a_type(seen: int, field: Field) -> bool:
    return bool(seen & kinds.VALUE) and kinds.inferred(seen, field.rule) not in ("string", None)


def _why_text(chain: SpanChain, findings: Findings, index: int, field: Field) -> Diagnosis | None:
    """Explain from all of a source's cells. Nothing for a column that is plainly text."""
    name, seen = field.column.name, findings.kinds[index]
    numbers, others, dates = findings.numbers[index], findings.others[index], findings.dates.get(index, 0)
    total, whole = numbers + others, f"{chain.table.file.uri}, column {quoted(name)}"
    cell = partial(first_cell, chain, findings, index, name=name)

    def declare(type_: str) -> str:
        return settings({f"columns.{name}.type": type_})

    def outnumbered(noun: str, usual: int, odd_kinds: int) -> Diagnosis:
        return Diagnosis(
            reason=f"{cell(odd_kinds)} is not a {noun}. {total - usual:,} of {total:,} values are not, so "
            "the column is text. Once this is published, changing that takes a rebuild.",
            advice=f"Add it to csv.missing, or declare columns.{name}.type to make them bad rows.",
        )

    if seen & kinds.MARKER and not field.column.bound:
        return Diagnosis(reason=f"{whole}: every cell is missing or a marker such as NA.")
    if seen & kinds.LIST and not field.column.bound:
        return Diagnosis(
            reason=f"{whole}: all its lists are empty, so they have no type and are stored as missing.",
            advice=f"To keep them, declare columns.{name}.type, such as list<string>.",
        )
    if seen & kinds.LIST:
        return Diagnosis(reason=f"{whole}: no one type of list holds all its values, so they stay JSON text.")
    if dates == total and seen & kinds.EITHER_ORDER:
        return Diagnosis(
            reason=f"{cell(kinds.EITHER_ORDER)} could have its day or its month first, so the column "
            "stays text."
        )
    if dates == total > 0 and seen & kinds.CODE:
        return Diagnosis(
            reason=f"{cell(kinds.CODE)} is finer than a microsecond, so the column is text.",
            advice=f"To cut them to microseconds, set {declare('timestamp')}.",
        )
    if dates == total > 0:
        return Diagnosis(
            reason=f"{whole}: some dates have the day first and some the month, so they stay text."
        )
    if 2 * dates >= total > 0:
        return outnumbered("date", dates, kinds.VALUE & ~kinds.DATES)
    if only_separated(seen):
        return Diagnosis(
            reason=f"{cell(kinds.SEPARATED)} is kept as text, and so is its column.",
            advice=f"If it has a decimal comma, set {settings({f'columns.{name}.decimal': ','})}.",
        )
    if numbers > others > 0:
        return outnumbered("number", numbers, kinds.VALUE & ~kinds.NUMBER)
    if numbers == total > 0 and (reason := seen & kinds.CODE or seen & kinds.PAST_2_53):
        why = "would not survive as a number" if chain.table.format == "csv" else "is a string, or too long"
        fitting = "float64" if seen & (kinds.NOT_INT64 | kinds.FLOAT) else "int64"
        return Diagnosis(
            reason=f"{cell(reason)} {why}, so the column is text.",
            advice=f"To have numbers all the same, set {declare(fitting)}.",
        )
    return None


def _rounded(fields: Sequence[Field], seen: Sequence[int]) -> list[str]:
    """List the float32 columns in which some cells have more digits than are stored."""
    return [
        field.column.name
        for field, kind in zip(fields, seen, strict=True)
        if element_type(field.column.type) == "float32"
        and field.stored
        and not field.expr
        and kind & (kinds.PRECISE | kinds.PAST_2_24)
    ]


def rounding(
    fields: Sequence[Field], seen: Sequence[int], vectors: dict[str, tuple[str, ...]]
) -> Iterator[str]:
    """Write the notes on the columns that float32 rounds."""
    packed = {member for members in vectors.values() for member in members}
    lists = {field.column.name for field in fields if is_list(field.column.type)}
    inexact, apart = _rounded(fields, seen), packed | lists
    for names, advice in (
        ([name for name in inexact if name not in apart], "columns.NAME.type: float64 keeps them"),
        ([name for name in inexact if name in lists], "columns.NAME.type: list<float64> keeps them"),
        ([name for name in inexact if name in packed], "to keep them, leave the column out of its vector"),
    ):
        if names:
            yield f"float32 keeps about seven digits, and {', '.join(map(quoted, names))} had more; {advice}."


def on_rejects(chain: SpanChain) -> Iterator[str]:
    if rejects := chain.rejects:
        yield f"{chain.table.file.uri}: bad rows set aside: {rejects:,}."

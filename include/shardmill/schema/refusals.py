"""Judges findings: whether a source must be refused, and whether a rebuild would retype a column."""

from collections.abc import Sequence

from shardmill.candidates import AmbiguityError, Candidate
from shardmill.errors import DataError, SchemaError, SpecError
from shardmill.format.receipts import CellExample, Findings
from shardmill.format.recipe import Field
from shardmill.messages import a_type, quoted, settings
from shardmill.remedies import REBUILD
from shardmill.sources import kinds
from shardmill.sources.chain import SpanChain
from shardmill.sources.text.sampled import are_numbers
from shardmill.spec.parsing import BadRows

Found = tuple[SpanChain, Findings]


def judge(
    chain: SpanChain,
    findings: Findings,
    fields: Sequence[Field],
    budget: BadRows,
    *,
    whole: bool,
    guessed: bool = False,
) -> None:
    """Raise a `DataError` if the source cannot be published. `whole` is False for its head alone.

    If it was read under `guessed` types, the rows on which an expression failed do not count yet.
    """
    if findings.fatal:
        start = f" It starts {quoted(findings.fatal.text)}." if findings.fatal.text else ""
        raise DataError(f"{chain.where(findings.fatal)}: {findings.fatal.reason}{start}")
    allowed = budget.allowed(chain.records) if whole else budget.absolute
    findings = certain(findings) if guessed else findings
    if allowed is not None and bad_rows(findings) > allowed:
        raise DataError(over_budget(chain, findings, allowed, whole=whole))
    among_commas = (chain.table.dialect.delimiter, chain.table.dialect.decimal) == (",", ".")
    for index, (field, seen) in enumerate(zip(fields, findings.kinds, strict=False)):
        name, column = field.column.name, kinds.settled(field, seen) if field.binding == "published" else None
        if column and (misfits := seen & kinds.lossy(column, scaled=field.rule.scaled)):
            raise SchemaError(
                f"{first_cell(chain, findings, index, misfits, name)} does not fit the published type, "
                f"{column.type}. {_misfit_advice(name, misfits, _example(findings, index, misfits))}",
                REBUILD,
            )
        if seen & kinds.POINT_ZERO:
            raise DataError(
                f"{first_cell(chain, findings, index, kinds.POINT_ZERO, name)} {point_zero(name)}"
            )
        if field.binding == "text" and seen & kinds.LIST:
            lists = settings(
                {f"columns.{name}.type": "list<string>" if seen & kinds.OF_TEXTS else "list<int64>"}
            )
            raise DataError(
                f"{first_cell(chain, findings, index, kinds.LIST, name)} is a list. "
                f"For an id of each element, set {lists}."
            )
        # Among commas, an occasional "2,2" is a list, which stays text and gets a note.
        occasional = findings.others[index] < findings.numbers[index]
        listed = among_commas and occasional and not seen & kinds.GROUPED
        if field.binding == "inferred" and only_separated(seen) and not listed:
            raise _number_or_text(chain, findings, index, field, whole=whole)


def _number_or_text(
    chain: SpanChain, findings: Findings, index: int, field: Field, *, whole: bool
) -> AmbiguityError:
    """Ask about a cell such as `1,007`. One that the samples missed is itself the sample for the advice."""
    name, decimal = field.column.name, field.rule.decimal or chain.table.dialect.decimal
    other, example = "," if decimal == "." else ".", _example(findings, index, kinds.SEPARATED)
    cells, candidates = [example.text] if example else [], []
    if are_numbers(cells, decimal, other):
        candidates.append(Candidate("a number with a thousands separator", {"csv.thousands": other}))
    another = f"a number with another decimal mark than {quoted(decimal)}"
    ungrouped = are_numbers(cells, other, "")
    if ungrouped or are_numbers(cells, other, decimal):
        grouping = {} if ungrouped else {"csv.thousands": decimal}
        candidates += [] if whole and ungrouped else [Candidate(another, {"csv.decimal": other, **grouping})]
        candidates += [Candidate(another, {f"columns.{name}.decimal": other})] * ungrouped
    candidates.append(Candidate("text", {f"columns.{name}.type": "string"}))
    if chain.table.format != "csv":
        candidates = candidates[-1:]
    cell = first_cell(chain, findings, index, kinds.SEPARATED, name)
    error = AmbiguityError(f"{cell} could be", *candidates, topic=f"column {quoted(name)}")
    return error.proposing(candidates) if whole else error


def point_zero(name: str) -> str:
    """Finish a message about a cell such as `7.0` in a column of ids."""
    return (
        f"is a whole number, but as text it gets another id than its digits alone. Set columns.{name}.type: "
        f"int64 to make ids of the numbers, or columns.{name}.type: string to make them of the text."
    )


def certain(findings: Findings) -> Findings:
    """Leave out the causes of bad rows that rest on an expression."""
    return findings.but(
        causes={name: one for name, one in findings.causes.items() if not one.from_expression}
    )


def bad_rows(findings: Findings) -> int:
    return sum(cause.count for cause in findings.causes.values())


def _misfit_advice(name: str, misfits: int, example: CellExample | None) -> str:
    if example and misfits & kinds.TEXT and any(are_numbers([example.text], mark, " ") for mark in ".,"):
        return f"If its spaces separate thousands, set {settings({'csv.thousands': ' '})}."
    if misfits & kinds.CODE:
        return (
            f"If it is a code, set columns.{name}.type: string and rebuild the dataset. "
            "If only its value matters, declare the published type."
        )
    if not misfits & ~kinds.SIZES:
        return f"To have it rounded, declare columns.{name}.type. To change the type, rebuild the dataset."
    order = f"If it is a date, set columns.{name}.format. " if misfits & kinds.DATES else ""
    return (
        f"{order}Add it to csv.missing, or declare columns.{name}.type so that it makes a bad row. "
        "To change the type, rebuild the dataset."
    )


def over_budget(chain: SpanChain, findings: Findings, allowed: int, *, whole: bool) -> str:
    causes = sorted(findings.causes.values(), key=lambda cause: (-cause.count, cause.first.offset))
    lines = [
        f"{chain.where(cause.first)}: {cause.first.reason}"
        + (f", and {cause.count - 1:,} more like it" if cause.count > 1 else "")
        + f". {cause.advice}\n    {quoted(cause.first.text, 120)}"
        for cause in causes[:5]
    ]
    count = f"{bad_rows(findings):,} of {'its' if whole else 'the first'} {chain.records:,} records"
    verb = "is" if bad_rows(findings) == 1 else "are"
    return "\n".join(
        [*lines, f"{count} {verb} bad, and {allowed:,} may be. To set bad rows aside, raise bad_rows.max."]
    )


def only_separated(seen: int) -> bool:
    """Tell whether another decimal mark or thousands separator would make a column of numbers."""
    return seen & (kinds.VALUE & ~kinds.NUMBER | kinds.CODE) == kinds.SEPARATED


def _example(findings: Findings, field: int, wanted: int) -> CellExample | None:
    examples = (example for example in findings.examples if example.field == field and example.kind & wanted)
    return min(examples, key=lambda example: example.offset, default=None)


def first_cell(chain: SpanChain, findings: Findings, field: int, wanted: int, name: str) -> str:
    """Begin a message with the place and the text of a field's first cell of a wanted kind."""
    example = _example(findings, field, wanted)
    if not example:
        return f"{chain.table.file.uri}, column {quoted(name)}: a cell"
    return f"{chain.where(example)}, column {quoted(name)}: {quoted(example.text)}"


def check_types_kept(fields: Sequence[Field], sources: Sequence[Found], *, whole: bool = True) -> None:
    """Stop a rebuild that would turn a typed column into text, or swap its day and month. It names the file.

    `whole` is False for a file's first rows alone, where only a cell that is surely text decides.
    """
    sources = [(chain, findings) for chain, findings in sources if findings.kinds]
    for index, field in enumerate(fields):
        if field.was is None:
            continue
        seen = 0
        for _, findings in sources:
            seen |= findings.kinds[index]
        column, was, setting = kinds.settled(field, seen), field.was, f"columns.{field.column.name}"
        if column.type == "string" and column.bound and (whole or seen & (kinds.TEXT | kinds.CODE)):
            dates = f" For dates, set {setting}.format." if was.type == "timestamp" else ""
            raise SpecError(
                f"{_culprit(sources, index, field)} would turn the column from {was.type} into text in every "
                "row, so nothing was published. Correct or delete the file; add the value to csv.missing; "
                f"set {setting}.type: {was.type}, so that it makes a bad row; or, if the column is text, set "
                f"{setting}.type: string.{dates}"
            )
        if whole and was.format and column.format and was.format != column.format:
            raise SpecError(
                f"{_culprit(sources, index, field)} would have all the column's dates read as "
                f"{column.format}, not {was.format}, so nothing was published. Set {setting}.format."
            )


def _culprit(sources: Sequence[Found], index: int, field: Field) -> str:
    """Point at the first cell that makes text by itself, or else at the first that the old type refuses."""
    assert field.was
    for wanted in (kinds.TEXT | kinds.SEPARATED | kinds.CODE, kinds.lossy(field.was), kinds.VALUE):
        for chain, findings in sources:
            if misfits := findings.kinds[index] & wanted:
                return first_cell(chain, findings, index, misfits, field.column.name)
    return f"A cell that is not {a_type(field.was.type)}"

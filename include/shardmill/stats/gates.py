"""Judging a build by its spec's gates. What cannot be judged for certain does not pass."""

from collections.abc import Container, Iterator, Sequence
from datetime import datetime
from fnmatch import fnmatchcase

from shardmill.errors import SpecError
from shardmill.messages import suggestion
from shardmill.rows.types import element_of
from shardmill.spec.columns import Column
from shardmill.spec.gates import COLUMN_CHECKS, ROW_CHECKS, UPLOAD_CHECKS, VOCABULARY_CHECKS, Gate, GateResult
from shardmill.spec.name_ranges import names_in
from shardmill.stats.checks import Evidence, Finding, allowed_values, judge_column, judge_rows, judge_uploads
from shardmill.stats.value_counts import list_limit

_FAILURES_NAMED = 20
"""Per check. A glob can cover thousands of columns, and the results go into the manifest."""


def check_gates(
    gates: Sequence[Gate], columns: Sequence[Column], statistics_on: bool, mixed: Container[str] = ()
) -> None:
    """Raise `SpecError` for a gate that could never be judged.

    The `mixed` columns have numbers or dates. If other cells make one text, the gate blames their file.
    """
    columns = [one.but(bound=False) if one.name in mixed and one.type == "string" else one for one in columns]
    for index, gate in enumerate(gates):
        for check in gate.checks(COLUMN_CHECKS):
            has_figures = statistics_on or check in VOCABULARY_CHECKS
            fault = _fault(gate, check, columns) if has_figures else "it needs statistics: true."
            if fault:
                raise SpecError(f"gates.{index}.{check} cannot be judged: {fault}")


def evaluate(
    gates: Sequence[Gate], checks: Container[str], columns: Sequence[Column], evidence: Evidence
) -> list[GateResult]:
    """Judge some kinds of check in each gate, and say what they find."""
    results = list[GateResult]()
    for gate in gates:
        for check in (check for check in gate.checks(ROW_CHECKS + COLUMN_CHECKS) if check in checks):
            if check in COLUMN_CHECKS:
                results += _column_results(gate, check, columns, evidence)
            elif check in UPLOAD_CHECKS:
                results.append(_result(gate, check, None, judge_uploads(gate, check, evidence.uploads)))
            else:
                finding = judge_rows(gate, check, evidence.rows, evidence.previous_rows)
                results.append(_result(gate, check, None, finding))
    return results


def _column_results(
    gate: Gate, check: str, columns: Sequence[Column], evidence: Evidence
) -> Iterator[GateResult]:
    if not columns:  # all of the dataset's files are empty
        return
    if fault := _fault(gate, check, columns):
        yield _result(gate, check, gate.column, (False, f"{check} cannot be judged: {fault}"))
        return
    named = _named(gate, columns)
    suited = [column for column in named if not _misfit(gate, check, column)]
    results = [_result(gate, check, c.name, judge_column(gate, check, c, evidence)) for c in suited]
    failed = [result for result in results if not result.passed]
    if len(named) > 1 and not failed:
        text = f"all {len(named):,} columns meet {check}."
        if len(suited) < len(named):
            text = f"{check} suits {len(suited):,} of its {len(named):,} columns, and holds there."
        yield _result(gate, check, gate.column, (True, text))
        return
    yield from (failed or results)[:_FAILURES_NAMED]
    if len(failed) > _FAILURES_NAMED:
        more = f"{len(failed) - _FAILURES_NAMED:,} more of its columns fail {check}."
        yield _result(gate, check, gate.column, (False, more))


def _result(gate: Gate, check: str, column: str | None, finding: Finding) -> GateResult:
    passed, text = finding
    message = text if column is None else f'Column "{column}": {text}'
    return GateResult(passed=passed, action=gate.action, message=message, check=check, column=column)


def _named(gate: Gate, columns: Sequence[Column]) -> list[Column]:
    exact = [column for column in columns if column.name == gate.column]
    patterns = names_in(str(gate.column))
    return exact or [column for column in columns if any(fnmatchcase(column.name, one) for one in patterns)]


def _fault(gate: Gate, check: str, columns: Sequence[Column]) -> str:
    """Say why a check applies to no column, if so. A glob passes over the columns that it does not suit."""
    misfits = [_misfit(gate, check, column) for column in _named(gate, columns)]
    if not misfits:
        hint = suggestion(str(gate.column), [column.name for column in columns])
        return f'the dataset has no column "{gate.column}".{hint}'
    return misfits[0] if all(misfits) else ""


def _misfit(gate: Gate, check: str, column: Column) -> str:
    """Say why a check does not suit a column. Empty if it does."""
    element, about = element_of(column.type), f'column "{column.name}" is {column.type}'
    if check in VOCABULARY_CHECKS:
        return "" if column.vocabulary else f'column "{column.name}" has no vocabulary.'
    if column.holds_ids and check in ("min", "max", "allowed"):
        return f'column "{column.name}" holds ids, and not the values that {check} is about.'
    if not column.bound:
        return ""
    if check in ("min", "max"):
        if not element.has_range:
            return f"{about}, which has no range. Use allowed, or declare its type under columns."
        if isinstance(getattr(gate, check), datetime) != element.is_time:
            return f"{about}, so the limit must be a {'time' if element.is_time else 'number'}."
    if check == "allowed":
        try:
            count = len(allowed_values(gate, column.type))
        except ValueError as error:
            return f"{about}, which cannot hold {error}."
        if count > list_limit(column.type):
            return f"{about}, of which at most {list_limit(column.type):,} values are counted."
    return ""

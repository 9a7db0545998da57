"""Each kind of limit that a gate can set, and the sentence that reports on it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from shardmill.format.sources import Matches, Source
from shardmill.format.statistics import Tally
from shardmill.messages import clipped, few
from shardmill.rows.types import ElementType, element_of
from shardmill.spec.columns import Column, Scalar, microseconds
from shardmill.spec.gates import VOCABULARY_CHECKS, Gate, as_number
from shardmill.stats.drift import FAR, Baseline, Tallies, are_comparable
from shardmill.stats.value_counts import as_stored, counted
from shardmill.stats.vocabularies import UploadFigures, VocabularyFigures
from shardmill.stats.wording import show, typical

Finding = tuple[bool, str]
"""Whether the limit holds, and why."""
_VALUES_NAMED = 5


@dataclass(frozen=True)
class Evidence:
    """What gates are judged on."""

    rows: int = 0
    previous_rows: int = 0
    """Of the version to be, and of the published one."""
    uploads: Sequence[Source] = ()
    new: Tallies | None = None
    """Of those uploads. None if they have no statistics."""
    baseline: Baseline | None = None
    """None if the published rows have no statistics."""
    vocabularies: Mapping[str, VocabularyFigures] = field(default_factory=dict)


def judge_rows(gate: Gate, check: str, rows: int, previous: int) -> Finding:
    """Judge a limit on the number of rows. `previous` is that of the published version."""
    limit = getattr(gate, check)
    if check == "min_rows":
        return rows >= limit, f"The version has {rows:,} rows; min_rows is {limit:,}."
    if not previous:
        return True, "There are no published rows for max_row_change to compare with."
    change = abs(rows - previous) / previous
    moved = f"The row count goes from {previous:,} to {rows:,}, a change of {_beside(change, limit)}"
    return change <= limit, f"{moved}; max_row_change is {limit}."


def judge_uploads(gate: Gate, check: str, uploads: Sequence[Source]) -> Finding:
    """Judge a limit on what became of the new sources' records."""
    if not (uploads := [source for source in uploads if source.records]):
        return True, f"There are no new rows for {check} to judge."
    if check == "unique":
        return _unique(few([_quoted(name) for name in gate.unique or ()], _VALUES_NAMED), uploads)
    if check == "max_unmatched":
        return _unmatched(gate.lookup, getattr(gate, check), uploads)
    dropped = sum(rows for one in uploads for reason, rows in one.dropped.items() if reason != "downsample")
    records, limit = sum(source.records for source in uploads), getattr(gate, check)
    found = f"{dropped:,} of {records:,} records of {_uris(uploads)} were dropped"
    share = dropped / records
    return share <= limit, f"{found}, a share of {_beside(share, limit)}; max_dropped is {limit}."


def _uris(uploads: Sequence[Source | UploadFigures]) -> str:
    return few([upload.uri for upload in uploads], _VALUES_NAMED)


def _unmatched(lookup: str | None, limit: float, uploads: Sequence[Source]) -> Finding:
    totals: dict[str, Matches] = {}
    for name, own in (item for source in uploads for item in source.lookups.items()):
        if own.rows and lookup in (None, name):
            totals[name] = totals.get(name, Matches()).plus(own.rows, own.unmatched, own.examples)
    if not totals:
        return True, "There are no new rows for max_unmatched to judge."
    share, name = max((total.unmatched / total.rows, name) for name, total in totals.items())
    found = f"{_uris(uploads)}: lookups.{name} {totals[name].described}, a share of {_beside(share, limit)}"
    return share <= limit, f"{found}; max_unmatched is {limit}."


def _unique(key: str, uploads: Sequence[Source]) -> Finding:
    repeating = [
        (source.uri, source.claims) for source in uploads if source.claims and source.claims.duplicates
    ]
    if not repeating:
        return True, f"No new row repeats the {key} of an earlier one."
    total, (uri, first) = sum(claims.duplicates for _, claims in repeating), repeating[0]
    found = f"New rows that repeat the {key} of an earlier one: {total:,}."
    return False, f"{found} One is in {uri}, at offset {first.first_duplicate}."


def judge_column(gate: Gate, check: str, column: Column, evidence: Evidence) -> Finding:
    """Judge a limit on one column of the new rows."""
    if check in VOCABULARY_CHECKS:
        return _vocabulary(check, getattr(gate, check), evidence.vocabularies[column.name])
    if (new := evidence.new) is None:
        return False, f"{check} cannot be judged, because the uploads have no statistics."
    rows, tally, limit = new.rows, new.of(column.name), getattr(gate, check)
    if not rows:
        return True, f"there are no new rows for {check} to judge."
    if check == "max_missing":
        missing = new.missing(column.name)
        found = f"missing in {missing:,} of {rows:,} new rows, a share of {_beside(missing / rows, limit)}"
        return missing / rows <= limit, f"{found}; max_missing is {limit}."
    if check == "max_drift":
        return _drift(limit, column, new, evidence, named=gate.column == column.name)
    if not tally or not tally.values:
        return True, f"the new rows have no values for {check} to judge."
    return _allowed(gate, tally) if check == "allowed" else _range(check, limit, tally)


def allowed_values(gate: Gate, type_: str) -> set[int | float | str]:
    """Give the allowed values as the column stores them. `ValueError` names one that it cannot hold."""
    values = set()
    for value in gate.allowed or ():
        try:
            values.add(_stored(value, element_of(type_)))
        except (ValueError, OverflowError):
            raise ValueError(_quoted(value)) from None
    return values


def _stored(value: Scalar, element: ElementType) -> int | float | str:
    """Convert a value in a gate to what a column of this type would store for it."""
    if element.is_text:
        return str(value).lower() if isinstance(value, bool) else str(value)
    if element.is_time:
        return microseconds(datetime.fromisoformat(str(value)))
    if element.is_float:
        return as_stored(element.name, float(value))
    if isinstance(value, float) and value % 1:
        raise ValueError
    return int(value)


def _range(check: str, limit: float | datetime, tally: Tally) -> Finding:
    bound = as_stored(tally.type, as_number(limit))
    found, word = (tally.min, "least") if check == "min" else (tally.max, "greatest")
    shown = show(tally.type, bound) if isinstance(limit, datetime) else limit
    if tally.nans or found is None:
        number = f"{tally.nans:,} of {tally.values:,}"
        return False, f"{number} new values are NaN, which lies in no range; {check} is {shown}."
    passed = found >= bound if check == "min" else found <= bound
    return passed, f"the {word} new value is {show(tally.type, found)}; {check} is {shown}."


def _allowed(gate: Gate, tally: Tally) -> Finding:
    allowed = allowed_values(gate, tally.type)
    listed = few([_quoted(value) for value in gate.allowed or ()], _VALUES_NAMED)
    strays = {value: count for value, count in counted(tally).items() if value not in allowed}
    if not strays and not tally.count_error:
        return True, f"every new value is among those allowed: {listed}."
    if not strays:
        return False, f"the new values are too many or too long to list, so not all are shown to be {listed}."
    examples = few([_quoted(v) if isinstance(v, str) else show(tally.type, v) for v in strays], _VALUES_NAMED)
    number = f"{'at least ' if tally.count_error else ''}{sum(strays.values()):,} of {tally.values:,}"
    return False, f"{number} new values are not allowed ({examples}); allowed is {listed}."


def _vocabulary(check: str, limit: float, figures: VocabularyFigures) -> Finding:
    values, before = figures.values, figures.before
    if check == "max_vocabulary":
        if limit < values <= before:
            return True, f"its vocabulary keeps its {values:,} values, so max_vocabulary has none to judge."
        return values <= limit, f"its vocabulary has {values:,} values; max_vocabulary is {limit:,}."
    if check == "max_vocabulary_growth":
        if not before:
            return True, "there is no published vocabulary for max_vocabulary_growth to compare with."
        growth = (values - before) / before
        moved = (
            f"its vocabulary goes from {before:,} to {values:,} values, a growth of {_beside(growth, limit)}"
        )
        return growth <= limit, f"{moved}; max_vocabulary_growth is {limit}."
    if not (uploads := figures.uploads):
        return True, "there are no new rows for max_unknown to judge."
    unknown, share = sum(upload.unknown for upload in uploads), figures.unknown_share
    found = f"{unknown:,} of {sum(one.values for one in uploads):,} values in {_uris(uploads)} are unknown"
    return share <= limit, f"{found}, a share of {_beside(share, limit)}; max_unknown is {limit}."


def _drift(limit: float, column: Column, new: Tallies, evidence: Evidence, *, named: bool) -> Finding:
    if not evidence.previous_rows:
        return True, "there are no published rows for max_drift to compare with."
    if (baseline := evidence.baseline) is None:
        return False, "max_drift cannot be judged, because the published data has no statistics."
    now = new.of(column.name)
    most = max(limit, FAR) if now else limit  # gaps come and go, and `max_missing` is for those
    if (gaps := baseline.missing_change(column.name, new, most)) and gaps.drift.distance > most:
        was, share = (one.missing(column.name) / one.rows for one in (gaps.earlier, new))
        if share > was:
            return False, f"missing in {share:.0%} of the new rows, up from {was:.0%}; max_drift is {limit}."
    if now is None:
        return True, "the new rows have no values for max_drift."
    if (last := baseline.earlier[0].of(column.name)) and not are_comparable(last, now):
        return False, f"max_drift cannot be judged, because the type changes from {last.type} to {now.type}."
    if (found := baseline.drift(column, new, limit, named=named)) is None:
        return True, "max_drift has nothing to compare: it has no earlier values, or they always move."
    distance, measure = found.drift
    text = (
        f"the drift from the published data is {_beside(distance, limit)} ({measure}); max_drift is {limit}."
    )
    if distance <= limit:
        return True, text
    before, after = typical(found.earlier.of(column.name), column), typical(now, column)
    return False, f"{text} Usual before: {before}. Now: {after}."


def _beside(figure: float, limit: float) -> str:
    """Write three digits, or all where rounding would put the figure on the other side of the limit."""
    short = f"{figure:.3g}"
    return short if (float(short) <= limit) == (figure <= limit) else repr(figure)


def _quoted(value: Scalar) -> str:
    return json.dumps(clipped(value, 60) if isinstance(value, str) else value, ensure_ascii=False)

"""What `shardmill stats` prints."""

from itertools import islice
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table

from shardmill.messages import clipped, escaped
from shardmill.stats.summary import Summaries, Summary
from shardmill.stats.vocabularies import VocabularyFigures
from shardmill.stats.wording import brief, brief_spread, percent

_COMMONEST_IN_JSON = 100
"""Values per column. The stored counts can hold far more than anyone reads."""
_UNLIMITED_WIDTH = 10_000
"""A narrow terminal then wraps the lines. Fitting the table into it would cut digits off."""
_VALUE_LENGTH = 24


def print_json(statistics: Summaries, version: int, split: str | None, sources: list[str] | None) -> None:
    """Print every figure of every column, as one JSON document."""
    columns = {name: _entry(summary) for name, summary in statistics.items()}
    document = {"version": version, "split": split, "rows": statistics.rows, "columns": columns}
    chosen = {} if sources is None else {"sources": sources}
    print(escaped(to_json(document | chosen, indent=2, inf_nan_mode="strings").decode()))


def _entry(summary: Summary) -> dict[str, Any]:
    commonest = islice(summary.commonest.items(), _COMMONEST_IN_JSON)
    return vars(summary) | {"commonest": [{"value": value, "count": count} for value, count in commonest]}


def print_table(statistics: Summaries, version: int, split: str | None, sources: list[str] | None) -> None:
    """Print the main figures, a line for each column."""
    table, summaries = _table("column", "type"), dict(statistics)
    for heading in ("missing", "distinct", "min", "median", "max", "mean", "std"):
        table.add_column(heading, justify="right")
    table.add_column("commonest")
    for name, summary in summaries.items():
        table.add_row(*(escaped(cell, one_line=True) for cell in [name, *_cells(summary, statistics.rows)]))
    console = Console(markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH)
    splits = f"the split{'s' * (',' in split)} {split}" if split else "all splits"
    origin = "" if sources is None else f" from {len(sources):,} of its sources"
    rows = f"{statistics.rows:,} rows in {splits}{origin}"
    console.print(f"Version {version}: {rows}. ~ marks an estimate.\n", table)
    if vocabularies := {name: one.vocabulary for name, one in summaries.items() if one.vocabulary}:
        console.print(
            "\nVocabularies, over all splits and sources. --json has each upload's figures.\n",
            _of_vocabularies(vocabularies),
        )


def _table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def _of_vocabularies(vocabularies: dict[str, VocabularyFigures]) -> Table:
    table = _table("column")
    for heading in ("values", "added last", "unknown", "unknown in the newest upload"):
        table.add_column(heading, justify="right")
    for name, figures in vocabularies.items():
        newest = percent(figures.uploads[-1].unknown_share) if figures.uploads else ""
        sizes = (f"{figures.values:,}", "" if figures.added is None else f"{figures.added:,}")
        table.add_row(escaped(name, one_line=True), *sizes, percent(figures.unknown_share), newest)
    return table


def _mark(error: float) -> str:
    """Mark a figure as an estimate, if it has an error."""
    return "~" if error else ""


def _cells(summary: Summary, rows: int) -> list[str]:
    commonest = ""
    for value, count in islice(summary.commonest.items(), 1):
        share = f"{_mark(summary.commonest_error)}{percent(count / summary.values)}"
        commonest = f"{clipped(brief(summary, value), _VALUE_LENGTH)} ({share})"
    spread = [
        brief(summary, summary.min),
        _mark(summary.quantile_error) + brief(summary, summary.quantiles.get(0.5)),
        brief(summary, summary.max),
        brief(summary, summary.mean),
        brief_spread(summary),
    ]
    return [
        summary.type + " ids" * summary.holds_ids,
        percent(summary.missing / rows) if rows else "",
        f"{_mark(summary.distinct_error)}{summary.distinct:,}",
        *([""] * len(spread) if summary.holds_ids else spread),
        commonest,
    ]

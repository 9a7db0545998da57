"""Versions, columns and dialects in a few words, for the commands and for Airflow's logs."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from shardmill.messages import by_reason, count, few

if TYPE_CHECKING:  # the commands import this at their start
    from shardmill.api.results import VersionInfo
    from shardmill.format.lookups import LookupTable
    from shardmill.format.sources import Dialect
    from shardmill.spec.columns import Column


def size(number: float) -> str:
    """Write a number of bytes with a decimal unit, as in `2.1 kB`."""
    return decimal(round(number))


def version_totals(version: "VersionInfo") -> str:
    """Say what a version holds, as in `9 rows in 1 shard (2.1 kB), 1 reject`."""
    rejects = f", {count(version.rejected_rows, 'reject')}" if version.rejected_rows else ""
    if version.dropped:
        rejects += f", {sum(version.dropped.values()):,} dropped ({by_reason(version.dropped)})"
    return (
        f"{count(version.rows, 'row')} in {count(version.shards, 'shard')} ({size(version.bytes)}){rejects}"
    )


def type_counts(columns: Sequence["Column"]) -> str:
    """Count the columns of each type, as in `2 int64, 1 string`."""
    types = groupby(sorted(column.type for column in columns))
    return ", ".join(f"{len(list(group)):,} {type_}" for type_, group in types) or "none"


def dialect_choices(dialect: "Dialect") -> dict[str, Any]:
    """Pick the settings worth stating: the main ones, and any other that is not the default."""
    main = {"delimiter", "quote", "header", "encoding", "decimal"}
    return dialect.model_dump(mode="json", include=main.union(dialect.model_dump(exclude_defaults=True)))


def dialect_settings(dialect: "Dialect") -> dict[str, str]:
    """Spell the values of those settings for people."""
    return {
        name: "none" if value == "" else json.dumps(value, ensure_ascii=False)
        for name, value in dialect_choices(dialect).items()
    }


def reading(format_: str, dialect: "Dialect") -> str:
    """Say on one line how a source is read: CSV by those settings, and any other format by its name."""
    if format_ != "csv":
        return f"format: {format_}"
    return ", ".join(f"{name}: {value}" for name, value in dialect_settings(dialect).items())


def lookup_table(table: "LookupTable") -> str:
    """Describe one state of a lookup's table."""
    files = few([file.uri for file in table.sources], 2)
    return f"table {table.short_id}, {count(table.rows, 'row')} from {files}"

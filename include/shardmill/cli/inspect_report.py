"""What `inspect` prints and writes. Its YAML reads back exactly, whatever a name or a value holds."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from shardmill.advice.ambiguities import advising
from shardmill.api import wording
from shardmill.build.lookup_tables import tables_for
from shardmill.build.planning.admission import check_inputs
from shardmill.build.planning.path_columns import finds_partitions, with_partitions
from shardmill.build.planning.survey import Samples
from shardmill.build.sense import Request, changes
from shardmill.catalog.refusals import refusal_error
from shardmill.cli import display
from shardmill.cli.display import say
from shardmill.cli.proposals import Proposal, propose
from shardmill.errors import DataError, UsageError
from shardmill.format.sources import SourceFile
from shardmill.messages import clipped
from shardmill.rows.plain import plain_rows
from shardmill.schema.formulas import check_names, unsuitable
from shardmill.schema.notes import on_text_columns, remarks, rounding
from shardmill.schema.recipes import Schema
from shardmill.schema.refusals import bad_rows, certain
from shardmill.schema.roles import roles_of
from shardmill.schema.specs import with_settings
from shardmill.spec.columns import ColumnSpec
from shardmill.spec.labels import LabelTable
from shardmill.spec.spec import Spec
from shardmill.storage import absolute, store_for

_ROWS, _WIDTH = 3, 24
_DIFFERS_BY_FILE = ("skip_rows", "header_rows", "escape", "escape_sequences")
"""Stated for a file that they do not suit, these would cost it rows or change its text."""

_PLAIN_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_<>]*")


def report(sources: tuple[str, ...], spec: Spec, target: Path | None, *, fast: bool) -> None:
    """Describe the first file that the sources name, and print a spec for it or write one to `target`."""
    request = Request(named=sources)
    found = changes(spec, request, None, to_prove=False)
    if found.refused:
        raise refusal_error(found.refused)
    if not found.new:
        raise DataError(f"{found.unfinished[0]} is part of an export that is not finished. Name that file.")
    file = found.new[0]
    spec = with_partitions(spec, request, [file]) if finds_partitions(spec, None) else spec
    tables, on_tables = tables_for(spec, found.tables, None, keeps_columns=False, store=False)
    schema = Schema(spec, None, tables=tables)
    with _advising(file, schema):
        samples = Samples(file, schema)
    say(f"{file.uri}, {wording.size(file.bytes)}")
    if not samples.stored:
        say("It is empty." if not samples.table.names else "select and drop leave no column.")
        return
    say(f"Read as  {wording.reading(samples.table.format, samples.table.dialect)}\n")
    recipe = samples.recipe
    if not spec.allow.absent_columns:
        check_names(spec, [*samples.table.available, *schema.added])
        check_inputs(schema, samples.table.available)
    for error, _ in unsuitable(recipe) if samples.records else ():
        raise error
    first = (
        plain_rows(samples.records[0].stored_rows(recipe).take(slice(_ROWS)).abridged(_WIDTH))
        if samples.records
        else []
    )
    display.table(
        ("column", "type", *(f"row {number}" for number in range(1, len(first) + 1))),
        (
            (c.name, display.type_of(c), *(_brief(row[i]) for row in first))
            for i, c in enumerate(recipe.columns)
        ),
    )
    say("")
    for warning in (*on_tables, *_warnings(samples, schema)):
        say(f"Note: {warning}")
    proposal, locations = propose(samples, spec), [absolute(source) for source in sources]
    if proposal.keys:
        say(f"Under keys, since as features they would give the label away: {', '.join(proposal.keys)}")
        spec = with_settings(spec, {"keys": [*spec.keys, *proposal.keys]})
    roles_of(
        spec,
        recipe.but(
            vectors=Schema(spec, None, tables=tables).recipe(samples.stored, samples.table.available).vectors
        ),
    )
    for line in _packed(proposal, spec) if fast else ():
        say(line)
    text = "\n".join(_spec_lines(samples, spec, proposal, locations, fast)) + "\n"
    if target is None:
        say(f"\n{text}")
    elif target.exists() or not store_for(absolute(target)).create(absolute(target), text.encode()):
        raise UsageError(f"{target} already exists.")
    else:
        say(f"Wrote {target}. Edit it, then run: shardmill convert --spec {target} --to DATASET")


def _brief(value: object) -> str:
    return clipped(json.dumps(value, ensure_ascii=False), _WIDTH)


def _advising(file: SourceFile, schema: Schema) -> AbstractContextManager[None]:
    return advising(schema, partial(Samples, file))


def _warnings(samples: Samples, schema: Schema) -> Iterator[str]:
    yield from samples.notes
    try:
        with _advising(samples.table.file, schema):
            samples.judge()
    except DataError as error:
        yield f"converting would stop: {error}"
    else:
        failures = [cause.first.reason for cause in samples.head[1].causes.values() if cause.from_expression]
        yield from (
            f"near the top, a row is bad unless the whole file gives other types: {one}." for one in failures
        )
        if rejects := bad_rows(certain(samples.head[1])):
            yield f"bad rows near the top, which converting would set aside: {rejects:,}."
    yield from (
        f"near the top, lookups.{name} {own.described}."
        for name, own in samples.head[1].lookups.items()
        if own.unmatched
    )
    yield from remarks(*samples.head, samples.recipe.fields)
    yield from on_text_columns([samples.head], samples.recipe.fields, samples.diagnoses)
    yield from rounding(samples.recipe.fields, samples.kinds, samples.recipe.vectors)


def _packed(proposal: Proposal, spec: Spec) -> Iterator[str]:
    """Say what --fast has packed or turned into ids."""
    ids = [name for name, rule in proposal.columns.items() if rule.keys() & {"hash", "vocabulary"}]
    yield from (f"Vector {name}: {', '.join(members)}" for name, members in proposal.vectors.items())
    if ids:
        yield f"Turned into ids: {', '.join(ids)}"
    if (proposal.vectors or ids) and not spec.labels:
        yield "If your label is among them, inspect again with --label NAME."


def _reading_lines(samples: Samples, spec: Spec) -> Iterator[str]:
    if samples.table.format != "csv":
        yield from [setting("csv", spec.recorded()["csv"])] if "csv" in spec.model_fields_set else ()
        return
    yield "# How this file is read. What is left out or commented out is worked out for each upload."
    yield "csv:"
    stated = spec.recorded().get("csv", {})
    for name, value in (stated | wording.dialect_choices(samples.table.dialect)).items():
        mark = "# " if name in _DIFFERS_BY_FILE and name not in stated else ""
        yield setting(name, "none" if value == "" else value, f"  {mark}")
    yield '  # missing: ["?"]  # markers that mean missing in every column\n'


def _spec_lines(
    samples: Samples, spec: Spec, proposal: Proposal, sources: list[str], fast: bool
) -> Iterator[str]:
    mark = "" if fast else "# "
    yield "# Every key is optional. `shardmill schema` describes them all."
    yield setting("source", sources if sources[1:] else sources[0])
    yield "# destination: gs://BUCKET/DATASET\n"
    yield from _reading_lines(samples, spec)
    yield "# Types guessed from samples; converting infers them from the whole file. Uncomment a line to"
    yield "# make its type binding, so that a cell which does not fit is a bad row."
    stated = spec.stated()
    yield "columns:"
    for name, rule in stated.pop("columns", {}).items():
        table = rule.get("labels")
        yield setting(name, rule | {"labels": table.entries} if isinstance(table, LabelTable) else rule, "  ")
    proposed = proposal.columns | proposal.label_rules
    for field in samples.recipe.fields:
        if field.rule == ColumnSpec() and field.from_source and field.column.name not in proposed:
            guess = field.column.model_dump(include={"type", "format"}, exclude_none=True)
            yield setting(field.column.name, guess, "  # ")
    for name, rule in proposal.label_rules.items():
        yield setting(name, rule, "  ") + "  # a model needs a number as each row's label"
    if proposal.imputes:
        yield setting("*", {"impute": "median"}, "  ") + "  # some numbers are missing; or mean, or zero"
    if proposal.columns:
        yield "  # Proposed for fast training: lists, and ids in place of text."
    yield from (setting(name, rule, f"  {mark}") for name, rule in proposal.columns.items())
    yield ""
    if proposal.vectors:
        yield "# Proposed for fast training: one tensor for many columns."
        yield setting("vectors", proposal.vectors, mark)
    yield from (setting(key, value) for key, value in stated.items() if key not in ("source", "csv"))
    if "select" not in stated:
        first = setting("select", [samples.stored[0]], "# ")
        yield f"{first}  # names, globs or positions; `drop` is its opposite"
    examples = {
        "label": "NAME  # the column to predict; readers then give (features, label)",
        "keys": "[NAME]  # columns that are no features, and that come back beside predictions",
        "splits": "{train: 0.9, eval: 0.1}  # by a hash of `split_by`, or of the whole row",
        "bad_rows": "{max: 100}  # by default one bad row stops the build",
        "output": "{layout: rows}  # what every tool reads; the default, blocks, is the fastest to train on",
    }
    yield from (f"# {key}: {example}" for key, example in examples.items() if key not in stated)


class _Dumper(yaml.SafeDumper):
    """Quotes all text but plain words, since a spec is not read by PyYAML's rules for unquoted text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if _PLAIN_WORD.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_number(self, number: float) -> yaml.ScalarNode:
        """PyYAML's `.nan` and `1.0e-05` are text in a spec, so those take Python's spelling and a tag."""
        return self.represent_scalar("tag:yaml.org,2002:float", repr(number))

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(float, _Dumper.represent_number)


def setting(key: str, value: Any, prefix: str = "") -> str:
    """Write `key: value` on one line, or on two if the key is long or has a line break.

    Each line starts with `prefix`, which can indent it or comment it out.
    """
    node = _Dumper(None, default_flow_style=True, sort_keys=False).represent_data({key: value})  # type: ignore[arg-type]
    node.flow_style = False  # type: ignore[attr-defined]
    text = yaml.serialize(node, Dumper=_Dumper, allow_unicode=True, width=math.inf)
    return "\n".join(prefix + line for line in text.removesuffix("\n").split("\n"))

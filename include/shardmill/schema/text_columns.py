"""Columns that look like numbers or dates, and are text only because of some sources' cells.

The manifest's `text_because` names those sources. When they have all been mended or removed, the column is
retyped if no published row is left, and otherwise every new version says that a rebuild would retype it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import starmap

from shardmill.format.manifest import Manifest, TextCause
from shardmill.format.receipts import Findings, TextEvidence
from shardmill.format.recipe import Field, Recipe
from shardmill.format.sources import source_id
from shardmill.messages import quoted
from shardmill.sources import kinds

_MOST_SOURCES = 20
"""A column that more sources than this need as text is not text by accident."""


def evidence(recipe: Recipe, findings: Mapping[str, Findings]) -> dict[str, TextEvidence]:
    """Say which of a build's sources need each undeclared text column to be text. `findings` is by id."""
    found = {}
    with_rows = {key: own for key, own in findings.items() if own.kinds}
    for index, field in enumerate(recipe.fields):
        undeclared = field.binding in ("inferred", "published") and field.stored and not field.expr
        if not undeclared or field.column.type != "string" or not field.column.bound:
            continue
        seen = {key: own.kinds[index] for key, own in with_rows.items() if own.kinds[index] & kinds.VALUE}
        needing = [key for key, own in seen.items() if kinds.inferred(own, field.rule) == "string"]
        typed = sum(own.numbers[index] + own.dates.get(index, 0) for own in with_rows.values())
        words = sum(own.others[index] - own.dates.get(index, 0) for own in with_rows.values())
        if seen:
            found[field.column.name] = TextEvidence(
                sources=tuple(needing[: _MOST_SOURCES + 1]),
                looks_typed=typed > words,
                codes=any(own & kinds.CODE for own in seen.values()),
            )
    return found


def unbound_again(published: Manifest, leaving: Collection[str]) -> Manifest:
    """Have the columns that stray cells made text inferred afresh, if every published source is leaving.

    Codes such as 007 are no accident, and tomorrow's file may have them again, so their columns stay text.
    """
    newest_first = published.source_list.newest_first()
    if any(source.key not in leaving for source in newest_first if source.has_good_rows):
        return published
    freed = {name for name, cause in published.text_because.items() if not cause.codes}
    columns = (column.but(bound=False) if column.name in freed else column for column in published.columns)
    return published.but(columns=tuple(columns))


def with_causes(manifest: Manifest, fields: Sequence[Field], found: Mapping[str, TextEvidence]) -> Manifest:
    """Bring `text_because` up to date for a version that a build makes, and add the notes that follow."""
    causes = {}
    for field in fields:
        name = field.column.name
        known = manifest.text_because.get(name) if field.binding == "published" else None
        new = found.get(name, TextEvidence())
        begins = field.binding == "inferred" and new.looks_typed and new.sources
        # An upload that is plainly text settles the matter.
        if begins or (known and (new.looks_typed or not new.sources)):
            sources = (*(known.sources if known else ()), *new.sources)
            causes[name] = TextCause(sources=sources, codes=new.codes or bool(known and known.codes))
    return without_departed(manifest.but(text_because=causes))


def without_departed(manifest: Manifest) -> Manifest:
    """Drop departed sources from `text_because`, and note each column that is left with none."""
    needed = any(cause.sources for cause in manifest.text_because.values())
    present = set(starmap(source_id, manifest.source_list.taken() if needed else ()))
    causes = {
        name: cause.but(sources=sources)
        for name, cause in manifest.text_because.items()
        if len(sources := tuple(key for key in cause.sources if key in present)) <= _MOST_SOURCES
    }
    notes = (
        f"column {quoted(name)} is text only because of files that have since been mended or removed. "
        + _advice(name)
        for name, cause in causes.items()
        if not cause.sources and manifest.rows
    )
    return manifest.but(text_because=causes, notes=(*notes, *manifest.notes))


def unexplained(
    manifest: Manifest, fields: Sequence[Field], found: Mapping[str, TextEvidence]
) -> Iterator[str]:
    """Note the published text columns in which the uploads have only numbers or dates.

    Left out are those that `without_departed` notes, and those that a published file has codes in.
    """
    for name in (field.column.name for field in fields if field.binding == "published"):
        new, cause = found.get(name, TextEvidence()), manifest.text_because.get(name)
        if new.looks_typed and not new.sources and (cause is None or (cause.sources and not cause.codes)):
            yield (
                f"column {quoted(name)} has only numbers or dates in this upload, but stays text because of "
                f"an earlier file. {_advice(name)}"
            )


def _advice(name: str) -> str:
    return f"Rebuild the dataset to infer its type afresh, or set columns.{name}.type: string to keep it."

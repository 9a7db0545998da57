"""Settle: from proven evidence, refuse what cannot be published, fix the types, and plan `reconvert`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.catalog import refusals
from shardmill.catalog.builds import SETTLEMENT, Build
from shardmill.catalog.refusals import give_up_if_spoiled
from shardmill.errors import DataError, ProofError
from shardmill.format.cuts import Cut, Starts
from shardmill.format.parts import Part
from shardmill.format.plans import Plan, Refusal
from shardmill.format.receipts import Correction, Findings, Settlement
from shardmill.format.recipe import Field, Recipe
from shardmill.rounds.parts import deal, final_parts, store_parts
from shardmill.rounds.reports import Reported, gather
from shardmill.schema import text_columns
from shardmill.schema.formulas import typed, unsuitable
from shardmill.schema.notes import on_rejects, on_text_columns, remarks, rounding
from shardmill.schema.recipes import published_columns
from shardmill.schema.refusals import check_types_kept, judge
from shardmill.schema.roles import roles_of
from shardmill.sources import kinds
from shardmill.sources.chain import SpanChain, packed
from shardmill.sources.merging import FindingsMerger
from shardmill.transforms.vocabulary.inheritance import with_vocabularies


@dataclass(frozen=True)
class _Source:
    chain: SpanChain
    findings: Findings
    starts: Starts


def settle(build: Build) -> None:
    plan = build.plan
    first_parts = deal(plan, plan.recipe)
    accepted, refused = _judge_all(plan, _proven_sources(build, first_parts))
    give_up_if_spoiled(build.folder, plan, refused, len(accepted))
    refusals.forget(build.folder, (source.chain.table.file.uri for source in accepted.values()))
    check_types_kept(plan.recipe.fields, [(one.chain, one.findings) for one in accepted.values()])
    seen = FindingsMerger(source.findings for source in accepted.values()).findings().kinds
    seen = seen or (0,) * len(plan.recipe.fields)
    recipe = with_vocabularies(typed(plan.recipe, seen), plan.recipe.vocabularies, plan.base)
    for error, _ in unsuitable(recipe) if any(seen) else ():
        raise error
    notes = [note for source in accepted.values() for note in _notes(source, recipe)]
    notes += on_text_columns(
        [(one.chain, one.findings) for one in accepted.values()], recipe.fields, plan.diagnoses
    )
    notes += rounding(recipe.fields, seen, recipe.vectors)
    texts = text_columns.evidence(recipe, {key: source.findings for key, source in accepted.items()})
    recipe = _without_orphans(recipe, plan, accepted)
    published_columns(recipe)  # fails now if a default does not suit a settled type
    roles_of(plan.settings, recipe)  # or `impute`, `standardize` or `weight`
    parts = list(final_parts(plan, recipe, {key: source.starts for key, source in accepted.items()}))
    names, finished = [part.digest() for part in parts], {part.digest() for part in first_parts}
    store_parts(
        build, "reconvert", [part for part, name in zip(parts, names, strict=True) if name not in finished]
    )
    settlement = Settlement(
        recipe=recipe,
        sources=tuple(accepted),
        reports=tuple(names),
        refused=(*plan.refused, *refused),
        notes=(*plan.notes, *notes),
        texts=texts,
    )
    build.folder.create(build.path(SETTLEMENT), settlement)


def _notes(source: _Source, recipe: Recipe) -> Iterator[str]:
    if not recipe.rejects_rest_on_types:  # otherwise their number is known only after `reconvert`
        yield from on_rejects(source.chain)
    yield from remarks(source.chain, source.findings, recipe.fields)


def _proven_sources(build: Build, parts: list[Part]) -> Iterator[_Source]:
    reported = gather(build, [part.digest() for part in parts])
    corrected = build.folder.list(build.path("corrections/"))
    for cut in build.plan.cuts:
        path, source = build.correction_path(cut.table.file.id), reported[cut.table.file.id]
        if path in corrected:
            proven = _corrected(cut, source, build.folder.get(path, Correction))
        else:
            proven = _Source(source.chain(cut.table), source.evidence.findings(), {})
        if proven.chain.first_break() and not proven.findings.fatal:
            raise ProofError(f"The starts of the ranges of {cut.table.file.uri} are not proven.")
        yield proven


def _corrected(cut: Cut, source: Reported, correction: Correction) -> _Source:
    guessed = source.chain(cut.table).spans
    wrong = np.isin((guessed["start"] - cut.table.begin) // cut.range_size, list(correction.starts))
    chain = SpanChain.of(cut.table, [guessed[~wrong], packed(correction.spans)])
    return _Source(chain, correction.findings, correction.starts)


def _judge_all(plan: Plan, sources: Iterator[_Source]) -> tuple[dict[str, _Source], list[Refusal]]:
    fields, accepted, refused = plan.recipe.fields, {}, []
    for source in sources:
        file = source.chain.table.file
        try:
            judge(source.chain, source.findings, fields, plan.bad_rows_for(file), whole=True, guessed=True)
            accepted[file.id] = source
            fields = _with_date_orders(fields, source.findings)
        except DataError as error:
            refused.append(Refusal.of(file, plan.spec, error))
    return accepted, refused


def _with_date_orders(fields: tuple[Field, ...], findings: Findings) -> tuple[Field, ...]:
    """Bind a published timestamp's order of day and month, once a source has shown it."""
    if not findings.kinds:
        return fields
    return tuple(
        field.but(column=kinds.settled(field, seen))
        if field.binding == "published" and seen & kinds.DATES
        else field
        for field, seen in zip(fields, findings.kinds, strict=True)
    )


def _without_orphans(recipe: Recipe, plan: Plan, accepted: dict[str, _Source]) -> Recipe:
    """Leave out the new columns that only refused sources had."""
    available = {name for source in accepted.values() for name in source.chain.table.available}
    needed = available.union(
        plan.published_columns, recipe.splitting.key, recipe.named, *recipe.vectors.values()
    )
    return recipe.but(
        fields=tuple(one for one in recipe.fields if one.column.name in needed or not one.from_source)
    )

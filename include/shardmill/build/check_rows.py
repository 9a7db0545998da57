"""Check rows: refuse the sources that have too many bad rows under the settled types."""

from shardmill.catalog.builds import CHECKED, SETTLEMENT, Build
from shardmill.catalog.refusals import give_up_if_spoiled
from shardmill.errors import DataError
from shardmill.format.plans import Refusal
from shardmill.format.receipts import Settlement
from shardmill.rounds.proof import check_counted
from shardmill.rounds.reports import gather
from shardmill.schema.notes import on_rejects
from shardmill.schema.refusals import judge
from shardmill.sources.kinds import with_cell_types
from shardmill.sources.merging import FindingsMerger


def check_rows(build: Build) -> None:
    """Store the settlement without those sources. After a first pass, also prove that it read every byte."""
    settlement = build.folder.get(build.path(SETTLEMENT), Settlement)
    plan, recipe, reported = build.plan, settlement.recipe, gather(build, settlement.reports)
    settled = set(settlement.sources)
    accepted, refused, notes, evidence = [], [], list[str](), FindingsMerger()
    for table in (cut.table for cut in plan.cuts if cut.table.file.id in settled):
        chain, findings = reported[table.file.id].chain(table), reported[table.file.id].evidence.findings()
        try:
            judge(chain, findings, recipe.fields, plan.bad_rows_for(table.file), whole=True)
        except DataError as error:
            refused.append(Refusal.of(table.file, plan.spec, error))
            continue
        accepted.append(table.file.id)
        evidence.add(findings)
        notes += on_rejects(chain) if recipe.rejects_rest_on_types else ()
    if refused:
        # If a refused source decided a type, the others must be converted again, which the next build does.
        same_types = with_cell_types(recipe, evidence.findings().kinds or (0,) * len(recipe.fields)) == recipe
        give_up_if_spoiled(build.folder, plan, refused, len(accepted) if same_types else 0)
    about_refused = tuple(refusal.uri + mark for refusal in refused for mark in ":, ")
    checked = settlement.but(
        sources=tuple(accepted),
        refused=(*settlement.refused, *refused),
        notes=(*notes, *(note for note in settlement.notes if not note.startswith(about_refused))),
    )
    if recipe.counting:
        check_counted(build, checked, reported)
    build.folder.put(build.path(CHECKED), checked)

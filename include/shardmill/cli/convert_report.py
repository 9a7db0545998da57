"""What `convert`, `approve` and `plan` print."""

from shardmill.api.notes import notes_on_files_left_out
from shardmill.api.results import version_info
from shardmill.api.summary import summary_lines
from shardmill.api.wording import reading, size, type_counts, version_totals
from shardmill.build.planning.estimate import Estimate, load_of, quota_warnings
from shardmill.build.sense import Request, destination
from shardmill.catalog import versions
from shardmill.cli.display import say
from shardmill.format.manifest import Manifest
from shardmill.format.plans import Plan
from shardmill.messages import count, quoted
from shardmill.spec.spec import Spec


def print_published(manifest: Manifest, spec: Spec) -> None:
    for line in summary_lines(destination(spec), manifest):
        say(line)
    if manifest.rejected_rows:
        say("`shardmill rejects` lists the bad rows that were set aside.")


def print_nothing_new(spec: Spec, request: Request) -> None:
    """Say that the dataset stays as it is, and why any file was passed over."""
    folder = destination(spec)
    state = "has no version yet"
    if manifest := versions.latest(folder):
        state = f"stays at version {manifest.version}, with {version_totals(version_info(manifest))}"
    say(f"Nothing new to convert: {folder.uri} {state}.")
    for note in notes_on_files_left_out(spec, request, manifest, "cli"):
        say(note)


def print_plan(plan: Plan, estimate: Estimate, spec: Spec) -> None:
    """Say how a conversion would be cut up, and what it would cost."""
    say(f"Sources   {count(len(plan.cuts), 'file')}, {size(sum(cut.table.file.bytes for cut in plan.cuts))}")
    for one in dict.fromkeys((cut.table.format, cut.table.dialect) for cut in plan.cuts):
        say(f"Read as   {reading(*one)}")
    say(f"Columns   {type_counts(plan.recipe.columns)}")
    say(f"Ranges    {sum(cut.ranges for cut in plan.cuts):,}")
    say(f"Units     {sum(cut.units for cut in plan.cuts):,}")
    load = load_of(plan, estimate, spec)
    say(
        f"Workers   {plan.workers:,}" + (f", {load.at_once:,} at once" if load.at_once < plan.workers else "")
    )
    say(f"Rows      about {estimate.rows:,}")
    say(f"Output    about {size(estimate.output_bytes)} before packing, in {count(estimate.shards, 'shard')}")
    if estimate.parsed_bytes:
        say(f"Temporary about {size(estimate.parsed_bytes)} of parsed rows, until the shards are written")
    say(f"Requests  about {estimate.reads:,} reads and {estimate.writes:,} writes")
    if load.at_once > 1 and (load.reads or load.writes):
        say(f"Rates     about {load.reads:,.0f} reads and {load.writes:,.0f} writes a second")
    say(f"CPU       about {estimate.cpu_seconds / 3600:.3g} CPU hours ({estimate.cpu_seconds:,.0f} s)")
    if rules := plan.recipe.vocabulary_rules:
        mapped = sum(file.bytes for name in rules for file in plan.recipe.vocabularies[name].files())
        say(f"Lookups   {size(mapped)} mapped by each worker, and about 40 bytes for each new short value")
    diagnoses = (
        f"column {quoted(name)} {diagnosis.reason} {diagnosis.advice}".strip()
        for name, diagnosis in plan.diagnoses.items()
    )
    for note in (*plan.notes, *diagnoses, *estimate.caveats):
        say(f"Note: {note}")
    for warning in quota_warnings(load, spec):
        say(f"Warning: {warning}")

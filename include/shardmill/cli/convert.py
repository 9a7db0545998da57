"""`convert` and `plan`."""

import sys
from typing import Annotated

import typer

from shardmill.cli.arguments import RangeSize, SpecFile, Workers, not_empty
from shardmill.errors import NO_SOURCE, STOPPED, UsageError

commands = typer.Typer()

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        help="Files, folders or globs, local, gs:// or s3://. By default, the spec's.", metavar="SOURCE..."
    ),
]
To = Annotated[
    str | None,
    typer.Option(callback=not_empty, help="The dataset's folder. By default, the spec's.", metavar="DATASET"),
]


@commands.command()
def convert(
    sources: Sources = None,
    to: To = None,
    spec_file: SpecFile = None,
    range_size: RangeSize = None,
    workers: Workers = None,
    rebuild: Annotated[
        bool,
        typer.Option(
            "--rebuild", help="Convert all the dataset's files again, as after a change of the spec."
        ),
    ] = False,
    resplit: Annotated[
        bool,
        typer.Option(
            "--resplit",
            help="Rebuild a dataset of release 0.1.0 so that 7 and 7.0 share a split. Rows can move.",
        ),
    ] = False,
    new_vocabulary: Annotated[
        bool,
        typer.Option("--new-vocabulary", help="With --rebuild: start every vocabulary afresh. Ids change."),
    ] = False,
    drop_missing: Annotated[
        bool, typer.Option("--drop-missing", help="With --rebuild: leave out the files that are gone.")
    ] = False,
    retake: Annotated[
        bool, typer.Option("--retake", help="Convert files even though they were removed or rolled back.")
    ] = False,
    layout: Annotated[
        str | None,
        typer.Option(
            help="rows, blocks (the fastest to train on) or csv. By default, the spec's.", metavar="NAME"
        ),
    ] = None,
) -> None:
    """Convert files on this machine, and publish them as the dataset's next version.

    With no SOURCE, this converts what is new in the spec's `source`. Without --spec, the dataset keeps its
    spec; a given one replaces it whole, gates included. The spec's `runner` is ignored. Under
    `mode: replace`, the files that you name are the whole new version.

    If some files are refused, the exit status is 65. In `append` mode, the others are still published.

    By default there is one worker for each 64 MiB of input, up to one per core. No more run at once than fit
    in memory, and a container's limits count.
    """
    from shardmill.api.conversion import prepare_conversion
    from shardmill.build.sense import Request
    from shardmill.cli import convert_report

    request = Request(
        named=tuple(sources or ()),
        rebuild=rebuild,
        resplit=resplit,
        new_vocabulary=new_vocabulary,
        drop_missing=drop_missing,
        retake=retake,
        range_size=range_size,
        workers=workers,
    )
    spec, request = prepare_conversion(request, to, spec_file, "cli", layout)

    from shardmill.build.driver import run
    from shardmill.cli.progress import run_with_bar

    try:
        outcome = run(spec, request, run_with_bar)
    except KeyboardInterrupt:
        print(STOPPED, file=sys.stderr)
        raise
    if outcome.manifest:
        convert_report.print_published(outcome.manifest, spec)
    elif not outcome.blocked:
        convert_report.print_nothing_new(spec, request)
    outcome.check()


@commands.command()
def plan(
    sources: Sources = None,
    to: To = None,
    spec_file: SpecFile = None,
    range_size: RangeSize = None,
    workers: Workers = None,
) -> None:
    """Estimate a conversion's workers, output size, requests and CPU time.

    This reads only samples, and writes nothing. It warns of Cloud quotas that the conversion would reach.
    """
    from shardmill.build.plan import draft
    from shardmill.build.planning.estimate import estimate
    from shardmill.build.sense import Request, destination
    from shardmill.catalog import versions
    from shardmill.catalog.refusals import refusal_error
    from shardmill.cli import convert_report
    from shardmill.kernels import expecting, usual_kernels
    from shardmill.schema.specs import load_spec, spec_for
    from shardmill.spec.spec import Spec

    spec = load_spec(spec_file) if spec_file else Spec()
    if not (sources or spec.source or to):
        raise UsageError(NO_SOURCE)
    spec = spec_for(to, spec if spec_file else None) if to else spec
    request = Request(tuple(sources or spec.source), range_size=range_size, workers=workers)
    with expecting(usual_kernels("shardmill.sources")):
        drafted = draft(spec, request, versions.latest(destination(spec)) if spec.destination else None)
    if drafted is None:
        convert_report.print_nothing_new(spec, request)
        return
    if drafted.plan.cuts:
        convert_report.print_plan(drafted.plan, estimate(drafted.plan, drafted.surveys), spec)
    if drafted.plan.refused:
        raise refusal_error(drafted.plan.refused)

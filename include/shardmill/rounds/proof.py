"""Proving that a round read every byte once, and discarding the work that is in doubt."""

from collections.abc import Mapping, Sequence

from shardmill.catalog.builds import PROOF, Build
from shardmill.errors import ProofError
from shardmill.format.receipts import Settlement
from shardmill.rounds.reports import Reported, ReportedUnit
from shardmill.sources.formats import format_of

Fault = tuple[str, Sequence[ReportedUnit]]
"""What is wrong, and the units that must be converted again."""


def check_counted(build: Build, settlement: Settlement, reported: Mapping[str, Reported]) -> None:
    """Raise unless every byte of the accepted sources was read once, in a round that wrote no shards."""
    accepted = set(settlement.sources)
    build.check_unchanged(accepted)
    sources = [
        (cut.table, reported[cut.table.file.id]) for cut in build.plan.cuts if cut.table.file.id in accepted
    ]
    problems = ((format_of(table).unproven(source.chain(table)), source.units) for table, source in sources)
    discard(build, [(problem, units) for problem, units in problems if problem])


def discard(build: Build, faults: Sequence[Fault]) -> None:
    """Forget the work that is in doubt, so that running again mends the build, and raise."""
    if not faults:
        return
    build.folder.delete(build.path(PROOF))
    units = [unit for _, suspect in faults for unit in suspect]
    for path in dict.fromkeys(
        [*(u.output.receipt for u in units), *(build.report_path(u.report) for u in units)]
    ):
        build.folder.delete(path)
    more = f", and {len(faults) - 1:,} more faults" if len(faults) > 1 else ""
    raise ProofError(f"Nothing was published: {faults[0][0]}{more}. Run again to convert that part again.")

"""Rounds whose work is numbered pieces, such as buckets of hashes, and the proof that each was done once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from shardmill.catalog.builds import Build
from shardmill.documents.plans import RoundName, Share
from shardmill.documents.receipts import ShareReport
from shardmill.errors import ProofError
from shardmill.rounds.parts import store_round, workers_for

R = TypeVar("R", bound=ShareReport)


def share_out(build: Build, name: RoundName, work: Share, size: int) -> None:
    """Store a round in which each worker has some of the pieces. Together they read `size` bytes."""
    workers = workers_for(build.plan, size, work.pieces)
    parts = [work.but(own=tuple(range(worker, work.pieces, workers))) for worker in range(workers)]
    store_round(build, name, parts, [size // workers] * workers, work.pieces)


def proven_reports(
    build: Build,
    name: RoundName,
    part_kind: type[Share],
    kind: type[R],
    adds_up: Callable[[Sequence[R]], bool] = lambda _: True,
) -> list[R]:
    """Read a round's reports. Raises unless they cover each piece once, and satisfy `adds_up`.

    Reports that fail are deleted, so that running again does their work again.
    """
    folder, round_ = build.folder, build.round(name)
    if round_ is None:
        raise ProofError(f"{build.round_uri(name)} is missing. Run again.")
    part_paths = (build.worker_path(name, "parts", index) for index in range(round_.workers))
    parts = [part for part in folder.find_each(part_paths, part_kind) if part]
    paths, reports = [build.report_path(part.digest()) for part in parts], []
    for path, report in zip(paths, folder.find_each(paths, kind), strict=True):
        if report is None:
            raise ProofError(f"A worker has not finished: {folder / path} is missing.")
        reports.append(report)
    done = sorted(piece for report in reports for piece in report.done)
    if done != list(range(round_.units)) or not adds_up(reports):
        for path in paths:
            folder.delete(path)
        raise ProofError(f"Nothing was published: {name} did not do all its work exactly once. Run again.")
    return reports

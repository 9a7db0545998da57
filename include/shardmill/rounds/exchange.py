"""The exchange by hash, by which workers bring together the records that share a key.

1. While they read the sources, workers write records in slices by hash. See `slices`.
2. A step chooses the number of buckets with `buckets_for`, and gives them out with `Exchange.deal`.
3. In `Exchange.work`, each worker puts its buckets through a `Reducer`, one at a time.
4. The next step takes the results from `Exchange.proven_reports`, which proves each bucket was done once.

A feature supplies only its `Share`, its `Reducer` and its `ShareReport`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from shardmill.catalog.builds import Build
from shardmill.errors import ProofError
from shardmill.format.parts import Share
from shardmill.format.receipts import ShareReport
from shardmill.rounds.parts import Advance, store_round, workers_for
from shardmill.rounds.reports import adopted, reports_named
from shardmill.rounds.slices import MOST_SLICES

S = TypeVar("S", bound=Share)
R = TypeVar("R", bound=ShareReport)
R_co = TypeVar("R_co", bound=ShareReport, covariant=True)


class Reducer(Protocol[R_co]):
    """What one worker does with its buckets."""

    def reduce(self, bucket: int) -> None: ...

    def report(self) -> R_co:
        """Store whatever is still in memory, and say what was found."""


def buckets_for(size: int, per_bucket: int, most: int | None = MOST_SLICES) -> int:
    """Choose a power of two of buckets, such that each has less than `per_bucket` of `size` bytes.

    With more than `MOST_SLICES`, several buckets read each slice.
    """
    buckets = 1 << (size // per_bucket).bit_length()
    return min(buckets, most or buckets)


@dataclass(frozen=True)
class Exchange(Generic[S, R]):
    """A round in which workers reduce numbered buckets."""

    name: str
    """That of its stage."""
    share: type[S]
    reducer: Callable[[Build, S], Reducer[R]]
    report: type[R]

    def deal(self, build: Build, work: S) -> None:
        """Store the round, with some of the buckets for each worker."""
        workers = workers_for(build.plan, work.bytes, work.buckets)
        parts = [work.but(own=tuple(range(worker, work.buckets, workers))) for worker in range(workers)]
        store_round(build, self.name, parts, [work.bytes // workers] * workers, work.buckets)

    def work(self, build: Build, part_path: str, advance: Advance) -> None:
        """Reduce one worker's buckets, unless an earlier run has."""
        share = build.folder.get(part_path, self.share)
        path = build.report_path(share.digest())
        if adopted(build.folder, path, self.report):
            return
        reducer = self.reducer(build, share)
        for bucket in share.own:
            reducer.reduce(bucket)
            advance(1, share.bytes // share.buckets)
        build.folder.create(path, reducer.report().but(done=share.own))

    def proven_reports(
        self, build: Build, adds_up: Callable[[Sequence[R]], bool] = lambda _: True
    ) -> list[R]:
        """Read the round's reports. Raises unless they cover each bucket once, and satisfy `adds_up`.

        Reports that fail are deleted, so that running again does their work again.
        """
        folder, round_ = build.folder, build.round(self.name)
        if round_ is None:
            raise ProofError(f"{build.round_uri(self.name)} is missing. Run again.")
        part_paths = (build.worker_path(self.name, "parts", index) for index in range(round_.workers))
        names = [part.digest() for part in folder.find_each(part_paths, self.share) if part]
        reports = [report for _, report in reports_named(build, names, self.report)]
        done = sorted(bucket for report in reports for bucket in report.done)
        if done != list(range(round_.units)) or not adds_up(reports):
            for name in names:
                folder.delete(build.report_path(name))
            raise ProofError(
                f"Nothing was published: {self.name} did not do all its work exactly once. Run again."
            )
        return reports

"""What about a dataset needs a person. Airflow's runs, its notifiers and the Datasets page all ask here.

Each problem is worked out from how things stand now, so it ends with its cause.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from shardmill.build.sense import Changes, Request, destination
from shardmill.catalog import idle, reported, versions
from shardmill.catalog.refusals import CORRECT_THE_FILE, refusals
from shardmill.catalog.waiting import to_decide
from shardmill.documents import digest
from shardmill.errors import PermanentError, StorageError
from shardmill.format.manifest import Manifest
from shardmill.format.plans import spec_digest
from shardmill.messages import duration, short_name
from shardmill.remedies import with_remedies
from shardmill.sources.listing import matching, missing_folder
from shardmill.spec.spec import Spec

Kind = Literal["rebuild", "missing source", "blocked", "refused", "overdue"]


@dataclass(frozen=True)
class Problem:
    """Something that lasts until a person acts.

    Attributes:
        kind: `refused`, `blocked`, `rebuild`, `missing source`, `overdue` or `broken spec`.
        title: One line that says what is wrong. It quotes no cell.
        message: The details, and what to do. It can quote cells.
        cause: A name that stays the same for as long as this problem lasts.
    """

    kind: Kind | Literal["broken spec"]
    title: str
    message: str
    cause: str

    def __str__(self) -> str:
        return f"{self.title}\n{self.message}"


@dataclass(frozen=True)
class SpecChange:
    """What follows from the difference between a spec and the published one, with no new upload."""

    makes_version: bool = False
    """As a column's new `default` does."""
    error: str | None = None
    """Why nothing can be published under it."""


def problems(spec: Spec, kinds: Sequence[Kind] = get_args(Kind)) -> list[Problem]:
    """List a configured dataset's problems, or those of some kinds. This writes nothing."""
    finders = {
        "rebuild": _needed_rebuild,
        "missing source": _missing_sources,
        "blocked": _blocks,
        "refused": _refusals,
        "overdue": _overdue,
    }
    return [problem for kind in kinds for problem in finders[kind](spec)]


def unreported(spec: Spec, current: Sequence[Problem]) -> list[Problem]:
    """Pick the problems that people have yet to be told of, and forget those that have ended."""
    folder = destination(spec)
    if not (current or spec.sense.expect_every or reported.reported(folder)):
        return []
    known = reported.keep_only(folder, {problem.cause for problem in current})
    return [problem for problem in current if not known.is_complete(problem.cause)]


def spec_change(spec: Spec, published: Manifest | None = None) -> SpecChange:
    """Compare a spec with that of a version, by default the newest. Most changes wait for the next upload."""
    folder, current = destination(spec), spec_digest(spec.recorded())
    if not published and (known := idle.recalled(folder)) and known.published_spec == current:
        return SpecChange()  # which spares the manifest
    published = published or versions.latest(folder)
    if not published or spec_digest(published.spec) == current:
        return SpecChange()
    from shardmill.build.plan import draft_of

    try:
        drafted = draft_of(spec, Request(), published, Changes())
    except PermanentError as error:
        return SpecChange(error=error.worded("airflow"))
    # A rollback holds until there is a new upload.
    return SpecChange(makes_version=drafted is not None and not published.rolled_back)


def _needed_rebuild(spec: Spec) -> Iterator[Problem]:
    if error := spec_change(spec).error:
        title = "The spec has changed, and no upload is taken until you rebuild or change it back."
        yield Problem("rebuild", title, error, digest("rebuild", error))


def _missing_sources(spec: Spec) -> Iterator[Problem]:
    for pattern in spec.source:
        if reason := missing_folder(pattern):
            advice = "Create it, or correct source in the spec."
            title = f"The folder of {pattern} is missing."
            yield Problem("missing source", title, f"{reason} {advice}", digest("missing", pattern))


def _blocks(spec: Spec) -> Iterator[Problem]:
    for waiting in to_decide(destination(spec)) if spec.can_block else ():
        title = f"A gate blocked {waiting.about}."
        message = with_remedies(waiting.block.message, waiting.block.remedies, "airflow")
        yield Problem("blocked", title, message, waiting.block.request)


def _refusals(spec: Spec) -> Iterator[Problem]:
    for refusal in refusals(destination(spec)):
        reason = with_remedies(refusal.reason, refusal.remedies, "airflow")
        title, message = f"{short_name(refusal.uri)} was refused.", f"{reason}\n{CORRECT_THE_FILE}"
        yield Problem("refused", title, message, digest(refusal.uri, refusal.generation, refusal.spec))


def _overdue(spec: Spec) -> Iterator[Problem]:
    if not (period := spec.sense.expect_every):
        return
    folder = destination(spec)
    known = idle.recalled(folder)  # which spares the manifest
    taken = (known and known.arrival) or versions.last_arrival(folder, versions.latest(folder))
    # Where uploads are deleted once they are taken, the version alone tells.
    arrivals = [] if taken.at is None else [taken.at]
    if arrivals and time.time() - arrivals[0] <= period:
        return
    with suppress(StorageError):  # which is a problem of its own
        arrivals += [entry.modified for one in spec.source for entry in matching(one, spec.destination)]
    watched = reported.reported(folder)
    last = max(arrivals, default=watched.since if watched else time.time())
    if time.time() - last > period:
        when = datetime.fromtimestamp(last, UTC).strftime("%Y-%m-%d %H:%M UTC")
        message = (
            f"Nothing has come to {', '.join(spec.source)} since {when}, and sense.expect_every is "
            f"{duration(period)}. Check the job that writes the uploads."
        )
        yield Problem("overdue", "An upload is overdue.", message, digest("overdue", taken.key))

"""Files that cannot be converted. They are recorded beside the versions, since refusing publishes nothing."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.catalog.sources import surely_changed
from shardmill.documents import digest
from shardmill.errors import DataError, StorageError
from shardmill.format.plans import Obstacle, Plan, Refusal
from shardmill.format.sources import Source
from shardmill.storage import store_for

CORRECT_THE_FILE = "Correct the file and it will be taken. Or change the spec, or delete the file."


class RefusedError(DataError):
    """Files were refused. They are taken once they or the spec change."""

    refused: tuple[Refusal, ...] = ()


def refusals(folder: Folder) -> list[Refusal]:
    """List the refusals that still hold. One ends when its file is overwritten or deleted."""
    recorded = _recorded(folder)
    over = _ended_among(folder, recorded)
    return [refusal for refusal in recorded if refusal.uri not in over]


def ended(folder: Folder) -> list[str]:
    """List the paths of the refusals that have ended. They quote cells, so they must not outlive the file."""
    return sorted(map(_path, _ended_among(folder, _recorded(folder))))


def obstacle(source: Source) -> Obstacle:
    return Obstacle(source=source.key, uri=source.uri, found=_generation_at(source.uri))


def _ended_among(folder: Folder, recorded: Sequence[Refusal]) -> set[str]:
    over = {refusal.uri for refusal in surely_changed(recorded)}
    for refusal in recorded:
        if refusal.unreadable:
            with suppress(StorageError):
                store_for(refusal.uri).read(refusal.uri, 0, 1)
                over.add(refusal.uri)
    if waiting := [(refusal.uri, one) for refusal in recorded for one in refusal.obstacles]:
        newest = versions.find_readable(folder, versions.newest_number(folder))
        published = {source.key for source in newest.read_sources()} if newest else set()
        with suppress(StorageError):  # the uploads cannot be looked at
            for uri, one in waiting:
                if one.source not in published or _generation_at(one.uri) != one.found:
                    over.add(uri)
    return over


def _generation_at(uri: str) -> str | None:
    entry = store_for(uri).stat(uri)
    return entry.generation if entry else None


def record(folder: Folder, refused: Iterable[Refusal]) -> None:
    for refusal in refused:
        folder.put(_path(refusal.uri), refusal.but(refused_at=datetime.now(UTC)))


def forget(folder: Folder, uris: Iterable[str]) -> None:
    for path in folder.list("refused/").keys() & set(map(_path, uris)):
        folder.delete(path)


def _recorded(folder: Folder) -> list[Refusal]:
    paths = [path for path in folder.list("refused/") if path.endswith(".json")]
    return sorted(filter(None, folder.find_each(paths, Refusal)), key=lambda refusal: refusal.uri)


def _path(uri: str) -> str:
    return f"refused/{digest(uri)}.json"


def give_up_if_spoiled(folder: Folder, planned: Plan, refused: Sequence[Refusal], accepted: int) -> None:
    """Record the refused files, and raise unless the build can go on without them."""
    record(folder, refused)
    if refused and (not accepted or not set(planned.required).isdisjoint(refusal.uri for refusal in refused)):
        raise refusal_error(refused)


def refusal_error(refused: Sequence[Refusal]) -> DataError:
    """Make one error that gives the reasons for some refusals."""
    reasons = list(dict.fromkeys(refusal.reason for refusal in refused))[:10]
    others = sum(refusal.reason not in reasons for refusal in refused)
    more = [f"… and {others:,} more files were refused."] if others else []
    remedies = dict.fromkeys(
        one for refusal in refused if refusal.reason in reasons for one in refusal.remedies
    )
    error = RefusedError("\n".join([*reasons, *more]), *remedies)
    error.refused = tuple(refused)
    return error

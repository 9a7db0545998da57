"""Files that cannot be converted. They are recorded beside the versions, since refusing publishes nothing."""

from collections.abc import Iterable
from datetime import UTC, datetime

from shardmill.catalog.folder import Folder
from shardmill.formats.base import digest
from shardmill.formats.build import Refusal


def refusals(folder: Folder) -> list[Refusal]:
    paths = [path for path in folder.list("refused/") if path.endswith(".json")]
    return sorted(filter(None, folder.find_each(paths, Refusal)), key=lambda refusal: refusal.uri)


def record(folder: Folder, refused: Iterable[Refusal]) -> None:
    for refusal in refused:
        folder.put(_path(refusal.uri), refusal.but(refused_at=datetime.now(UTC)))


def forget(folder: Folder, uris: Iterable[str]) -> None:
    for path in folder.list("refused/").keys() & set(map(_path, uris)):
        folder.delete(path)


def _path(uri: str) -> str:
    return f"refused/{digest(uri)}.json"

"""The file of tags, and the copy from which `repair` restores it."""

from shardmill.catalog.folder import Folder
from shardmill.errors import FormatError
from shardmill.format.manifest import Tags
from shardmill.remedies import Remedy

TAGS, TAGS_COPY = "tags.json", "tags.copy.json"


def tags(folder: Folder) -> dict[str, int]:
    """Read the version of each tag. Raises if they are lost, since gc would then expire tagged versions."""
    try:
        stored = folder.find(TAGS, Tags)
    except FormatError as error:
        raise FormatError(f"{error} Repair the dataset.", Remedy("repair", folder.uri)) from None
    if stored is None and folder.store.stat(folder / TAGS_COPY) and not folder.store.stat(folder / TAGS):
        raise FormatError(f"{folder / TAGS} is missing. Repair the dataset.", Remedy("repair", folder.uri))
    return stored.tags if stored else {}


def set_tag(folder: Folder, name: str, number: int | None) -> None:
    """Point a tag at a version, or with None remove it."""

    def change(data: bytes | None) -> bytes:
        before = Tags.parse(data, folder / TAGS).tags if data else {}
        return Tags(tags={key: value for key, value in (before | {name: number}).items() if value}).sealed()

    folder.store.update(folder / TAGS, change)
    copy_tags(folder)


def copy_tags(folder: Folder) -> None:
    folder.store.update(folder / TAGS_COPY, lambda _: folder.store.read(folder / TAGS))

"""Storing large label tables in a dataset, under `labels/`. A file's owner is the table's digest."""

import json

from shardmill.catalog.builds import Build
from shardmill.catalog.damage import all_whole
from shardmill.documents import Document, File
from shardmill.errors import NotFoundError
from shardmill.format.manifest import Manifest
from shardmill.remedies import CONVERT_AGAIN
from shardmill.spec.labels import LabelTable, references
from shardmill.spec.spec import Spec

_FILES = "labels.json"


class _Files(Document):
    """The files of a build's tables, by digest."""

    files: dict[str, File] = {}  # noqa: RUF012


def store_for_build(build: Build, spec: Spec, published: Manifest | None) -> None:
    """Make sure that the dataset holds the spec's tables. Call it once the build's plan is stored."""
    folder, tables = build.folder, (rule.labels for rule in spec.columns.values())
    known = (published.label_tables if published else {}) | _of_build(build)
    files = {}
    for table in (one for one in tables if isinstance(one, LabelTable)):
        file = known.get(table.digest)
        if not (file and all_whole(folder, [file])):
            file = folder.add_file("labels", table.digest, json.dumps(table.entries).encode(), ".json")
        files[table.digest] = file
    if files and files != _of_build(build):
        folder.put(build.path(_FILES), _Files(files=files))


def with_label_tables(build: Build, manifest: Manifest) -> Manifest:
    """Name the build's tables in its manifest."""
    names = references(manifest.spec).values()
    files = _of_build(build) if names else {}
    if set(names) - files.keys():
        raise NotFoundError(f"{build.uri} has lost its label tables. Convert again.", CONVERT_AGAIN)
    return manifest.but(label_tables=files)


def _of_build(build: Build) -> dict[str, File]:
    return (build.folder.find(build.path(_FILES), _Files) or _Files()).files

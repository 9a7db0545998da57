"""Lists the files that a spec's `source` matches, each under one canonical name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from shardmill.errors import StorageError
from shardmill.sources.finished import SPARK_MARKER
from shardmill.sources.partitions import is_partition
from shardmill.storage import Entry, store_for

_GLOB = re.compile(r"[*?\[]")
# Hidden files, markers such as _SUCCESS, and the names that programs use until a copy is finished.
# As in Spark, a partition such as _day=1/ is not hidden.
_NOT_AN_UPLOAD = re.compile(
    r"/([.~]|_(?![^/]*=[^/]*/))|(\.(tmp|part|partial|filepart|crdownload|gstmp|_COPYING_)|_\$folder\$|~|/)$"
)
# Where gcloud and gsutil keep the pieces of a parallel upload, and Beam the files of an unfinished export.
_SCRATCH_FOLDER = re.compile(r"/(gcloud/tmp|gsutil/tmp|beam-temp-[^/]*)/")
_UNLIKELY_NAME = ".shardmill"
"""Listing it shows that a bucket exists, and fetches nothing."""


def matching(pattern: str, destination: str | None) -> list[Entry]:
    """List one file, the files under a folder, or those that fit a glob, in which `**` crosses folders.

    A folder that fits the glob stands for its files if it is an export, as Spark's `day1.parquet/` is.
    """
    store = store_for(pattern)
    # Some tools mark a folder in a bucket with an empty object of the same name.
    if (entry := store.stat(pattern)) and (entry.size or not any(store.list(f"{pattern}/"))):
        return [entry]
    is_glob = _GLOB.search(pattern) and not any(store.list(f"{pattern}/"))
    prefix = _GLOB.split(pattern)[0] if is_glob else f"{pattern}/"
    root = prefix.rpartition("/")[0] + "/"
    wanted = pattern[len(root) :].split("/") if is_glob else ["**"]

    @cache
    def in_export(folder: str) -> bool:
        if len(folder) <= len(root):
            return False
        fits = _fits(folder[len(root) :].split("/"), wanted)
        return (fits and _is_export(folder, wanted[-1])) or in_export(folder.rpartition("/")[0])

    def entries() -> Iterator[Entry]:
        for entry in store.list(prefix, deep=len(wanted) > 1 or wanted == ["**"]):
            if entry.is_folder:
                yield from store.list(entry.uri) if in_export(entry.uri[:-1]) else ()
            elif _fits(entry.uri[len(root) :].split("/"), wanted) or in_export(entry.uri.rpartition("/")[0]):
                yield entry

    dataset = destination and store_for(destination).resolve(destination)
    return [
        entry
        for entry in entries()
        if not _NOT_AN_UPLOAD.search(entry.uri, len(prefix) - 1)
        and not _SCRATCH_FOLDER.search(entry.uri, len(root) - 1)
        and not entry.uri.startswith(f"{destination}/")
        and not store.resolve(entry.uri).startswith(f"{dataset}/")
    ]


def _is_export(folder: str, glob: str) -> bool:
    """Tell a partition, a folder with the suffix that the glob asks for, or one with Spark's marker."""
    by_name = is_partition(folder) or re.search(r"\.\w+$", glob)
    return bool(by_name or store_for(folder).stat(f"{folder}/{SPARK_MARKER}"))


def root_of(uri: str, patterns: Iterable[str]) -> str:
    """Find the highest folder in which one of these sources could have listed a file."""
    starts = (_GLOB.split(pattern + "/")[0].rpartition("/")[0] for pattern in patterns)
    return min((start for start in starts if uri.startswith(start + "/")), key=len, default=uri)


def missing_folder(pattern: str) -> str | None:
    """Say why the folder of a source is not there. A bucket has no folders, so only the bucket is asked for.

    A name with a suffix is taken for a file that is yet to come.
    """
    store, start = store_for(pattern), _GLOB.split(pattern)[0]
    if not store.has_folders:
        try:
            any(store.list(f"{start}/{_UNLIKELY_NAME}"))
        except StorageError as error:
            return str(error)
        return None
    is_folder = start == pattern and not Path(pattern).suffix
    folder = pattern if is_folder else start.rpartition("/")[0] or "/"
    return None if os.path.exists(pattern) or os.path.isdir(folder) else f"There is no folder {folder}."  # noqa: PTH110, PTH112  they never raise


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_fits(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def real_uri(uri: str) -> str:
    """Follow a URI's links. All the names of one file give the same answer."""
    return store_for(uri).resolve(uri)


def bearing_on(listed: Sequence[Entry], known: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    """Pick the known names and generations that `FileNames` could take for those of a listed file.

    It follows the links of each one that it is given, which takes long for a long history.
    """
    uris = {uri for entry in listed for uri in (entry.uri, real_uri(entry.uri))}
    generations = {entry.generation for entry in listed}
    return [file for file in known if file[0] in uris or file[1] in generations]


class FileNames:
    """Gives each listed file one name, however many links lead to it."""

    def __init__(self, listed: Sequence[Entry], known: Sequence[tuple[str, str]]) -> None:
        """`known` has the URIs and generations that the dataset has taken or keeps out."""
        self._listed = {entry.uri: entry for entry in listed}
        self._known = defaultdict(list)
        for uri, generation in known:
            self._known[real_uri(uri)].append((uri, generation))

    def once_each(self) -> list[Entry]:
        """List each file once: under a name that it is known by, else its real one, else the first."""
        chosen: dict[str, Entry] = {}
        for entry in self._listed.values():
            real = real_uri(entry.uri)
            if names := self.known_as(real, entry.generation):
                chosen[real] = replace(entry, uri=names[0])
            elif real not in chosen or entry.uri == real:
                chosen[real] = entry
        return list(chosen.values())

    def known_as(self, real: str, generation: str) -> list[str]:
        """Find a file's known names: first those of this generation, then those that it overwrites.

        A link that is neither up to date nor listed does not count. It may have led to another file
        when it was taken, whose rows must stay.
        """
        known = self._known.get(real, [])
        current = [uri for uri, then in known if then == generation]
        return current + [uri for uri, _ in known if uri == real or uri in self._listed]

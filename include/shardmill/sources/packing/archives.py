"""Chooses the members of a zip archive. They are read one after another, as parts of one table."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from zipfile import ZipInfo

from shardmill.errors import DataError
from shardmill.messages import few, quoted, settings

_HIDDEN = re.compile(r"(^|/)(_|\.(?!\.?/))")
"""As in a folder: `__MACOSX/`, `.DS_Store`, `_SUCCESS`."""
_ABOUT_THE_DATA = re.compile(r"(?i)(^|/)(readme|licen[cs]e|notice)(\.(txt|md|rst))?$|\.(md|pdf|html?)$")
_WORKBOOK_PARTS = {"[Content_Types].xml": "an Excel workbook", "mimetype": "an OpenDocument workbook"}
_NAMES_SHOWN = 5


class Chosen(NamedTuple):
    members: tuple[int, ...]
    bytes: int
    notes: tuple[str, ...]


def choose(directory: Sequence[ZipInfo], wanted: Sequence[str]) -> Chosen:
    """Choose the members that fit a name or a glob in `wanted`, or else all that hold data."""
    for info in directory:
        if info.filename in _WORKBOOK_PARTS:
            raise DataError(f"it is {_WORKBOOK_PARTS[info.filename]}, not CSV. Save it as CSV.")
    files = {place: info.filename for place, info in enumerate(directory) if not info.filename.endswith("/")}
    visible = {place: name for place, name in files.items() if not _HIDDEN.search(name)}
    if wanted:
        chosen = [
            place
            for place, name in files.items()
            if name in wanted or (place in visible and any(_fits(name, glob) for glob in wanted))
        ]
    else:
        chosen = [place for place, name in visible.items() if not _ABOUT_THE_DATA.search(name)]
    if not chosen:
        what = "fits zip_members" if wanted else "holds data"
        raise DataError(f"no member of this zip archive {what}. It has {_listed([*files.values()])}.")
    notes = []
    if not wanted and (others := [name for place, name in visible.items() if _ABOUT_THE_DATA.search(name)]):
        notes.append(f"left out the members {_listed(others)}, which seem to describe the data.")
    chosen = sorted((place for place in chosen if directory[place].file_size), key=files.__getitem__)
    if len(chosen) > 1:
        notes.append(f"the members {_listed([files[place] for place in chosen])} are read as one table.")
    return Chosen(tuple(chosen), sum(directory[place].file_size for place in chosen), tuple(notes))


def not_one_table(directory: Sequence[ZipInfo], members: Sequence[int], one: str, other: str) -> DataError:
    """Refuse members with different headers, and propose the largest."""
    by_size = sorted((directory[place] for place in members), key=lambda info: -info.file_size)
    names = [info.filename for info in by_size]
    return DataError(
        f"its members {quoted(one)} and {quoted(other)} have different headers, so they are not one table. "
        f"It has {_listed(names)}. To read only the largest, set {settings({'zip_members': names[:1]})}."
    )


def _fits(name: str, glob: str) -> bool:
    return fnmatchcase(name, glob) or fnmatchcase(name.rpartition("/")[2], glob)


def _listed(names: Sequence[str]) -> str:
    return few(list(map(quoted, names)), _NAMES_SHOWN) or "no files"

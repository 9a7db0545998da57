"""Recognises JSON Lines, and refuses other JSON by saying what it is. The caller adds the file's name.

Malformed JSON is recognised too, since the CSV reader would accept it silently.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Container, Mapping
from itertools import islice

from msgspec import Raw

from shardmill.errors import DataError
from shardmill.messages import settings
from shardmill.sources.jsonl.objects import MOST_DEPTH, object_or_none, why_not_an_object
from shardmill.spec.spec import KiB

_DOCUMENT = re.compile(rb'\s*(\[\s*\{\s*["}]|\[[ \r]*\n\s*[\[\]"\d-]|\{\s*\n\s*"(?:[^"\\\n]|\\.)*"\s*:)')
"""An array of objects, or an array or an object that is spread over lines."""
_ARRAY = re.compile(rb'\[\s*([\[\]{"\d-]|null|true|false|NaN)')
_ENCODED_TWICE = re.compile(
    rb"""(?="\[?\{(?:\\n| )*(?:\\"|""|')[^:]*:)"""
    rb'"(?:(?:[^"\\]++|\\.)*+|(?:[^"]++|"")*+)(?:"\s*)?$'  # its quotes are escaped, or doubled
)
"""A line that is all one string, in which an object is quoted."""
_FEW_LINES, _MANY_LINES = 20, 1000
"""The second is for files that start with a run of other lines, as a program's output may."""
_NAMED = re.compile(r"(?i)\.(jsonl|ndjson)(\.(gz|gzip|zst|zstd|zip))?$")
_FIRST_KEY = rb"""\{\s*("[^"\n]*"|'[^'\n]*'|[A-Za-z_]\w*)\s*:"""
_AS_IN_JSON = re.compile(rb'(?m)^[ \t]*[{\[]|\{\s*"[^"\n]+"\s*:')
"""A line that starts with a bracket, or a key whose quotes are not doubled as they would be in CSV."""
_WRITE_LINES = "Write one object on each line, as pandas' to_json(orient='records', lines=True) does"
_RUN_TOGETHER = re.compile(rb"\}\s*(,|\\n)?\s*\{")
_COMPARED = 5
"""So many of a document's columns or rows are looked into."""


def is_json_lines(start: bytes, uri: str) -> bool:
    """Take text whose first line, or most of whose first lines, are objects. Also JSON, to refuse it.

    A file that is named as JSON Lines is taken unless it is plainly a table.
    """
    start = start.removeprefix(BOM_UTF8)
    if _NAMED.search(uri) and not _is_delimited(start):
        return True
    first, ended, _ = start.lstrip().partition(b"\n")
    if _DOCUMENT.match(start) or _ENCODED_TWICE.match(first):
        return True
    if _ARRAY.match(first) and (not ended or _is_json(first)):
        return True
    if b"{" not in start[: 8 * KiB]:
        return False
    lines = [line for line in map(bytes.strip, start.split(b"\n", _MANY_LINES)[:_MANY_LINES]) if line]
    if not lines or object_or_none(lines[0]) is not None or (first.startswith(b"{") and _is_json(start)):
        return bool(lines)
    if len(lines) == 1 and not start.endswith(b"\n") and re.match(_FIRST_KEY, lines[0]):
        return True  # one long line
    return _are_mostly_objects(lines[:_FEW_LINES]) or _are_mostly_objects(lines)


def _is_json(text: bytes) -> bool:
    """Tell whether a text is one JSON value."""
    return object_or_none(b'{"":%b}' % text) is not None


def _is_delimited(start: bytes) -> bool:
    has_delimiter = re.match(rb"\s*[^\n,;|\t]*[,;|\t]", start)
    return bool(has_delimiter) and not _AS_IN_JSON.search(start)


def _are_mostly_objects(lines: list[bytes]) -> bool:
    # Under a header, objects with one key could be a column of CSV. A comma shows that they are not.
    opens = lines[0].startswith(b"{") or any(b"," in line for line in lines[1:])
    return opens and 2 * sum(map(_is_meant_as_object, lines)) >= len(lines)


def _is_meant_as_object(line: bytes) -> bool:
    """Tell whether a line is an object, or starts as one and is not a row whose first cell holds it."""
    if object_or_none(line) is not None:
        return True
    if not re.match(_FIRST_KEY, line):
        return False
    closed = line.count(b"{") == line.count(b"}")
    return not (closed and re.search(rb"\}[\t|;].|\},[^{}]+$", line))


class TableDocumentError(DataError):
    """A file's only line looks like a whole table. Other files may show that it is one record."""


def check_start(start: bytes) -> None:
    """Refuse a document that is an array of objects, or is spread over lines."""
    first, _, rest = start.lstrip().partition(b"\n")
    if _DOCUMENT.match(start) or (
        first.startswith(b"{") and rest and not _is_json(first) and _is_json(start)
    ):
        jq = "`jq -c '.[]'` does for an array, and `jq -c .` for objects that are spread over lines"
        raise DataError(f"it is a JSON document, not JSON Lines. {_WRITE_LINES}, or as {jq}.")


def check_only_line(line: bytes, uri: str, known: Container[str]) -> None:
    """Refuse a table that is written as one object. It is a record if its first column is `known`."""
    found, as_lines = object_or_none(line), line.endswith(b"\n") or bool(_NAMED.search(uri))
    if found and _is_table(found, as_lines=as_lines) and (first := _first(found)) not in known:
        raise TableDocumentError(
            f"it is a JSON document that holds a whole table, not JSON Lines. {_WRITE_LINES}. "
            f"If it is a single record, set {settings({'jsonl.keys': [first]})}."
        )


def without_objects(start: bytes, otherwise: str = "") -> DataError:
    """Say why a file's first line is no record. `otherwise` is the reason if that line is not all there."""
    line = start.lstrip().partition(b"\n")[0].rstrip()
    if _ARRAY.match(line):
        what = "its lines are JSON arrays" if b"\n" in start.strip() else "it is a JSON document"
        reason = f"{what}, but JSON Lines has objects, whose keys name the columns. {_WRITE_LINES}."
    elif _ENCODED_TWICE.match(line):
        reason = (
            "its JSON was encoded twice, so that a line is a string and not an object. Write each object "
            "with one call of json.dumps, or mend the file with `jq -c fromjson`."
        )
    elif any(object_or_none(line[: end.start() + 1]) for end in islice(_RUN_TOGETHER.finditer(line), 100)):
        return DataError(f"its objects need line breaks between them. {_WRITE_LINES}, or as `jq -c .` does.")
    elif otherwise:
        return DataError(f"{otherwise} If it is a JSON document, write one object on each line.")
    else:
        detail = f" (the first: {fault})" if (fault := why_not_an_object(line)) else ""
        reason = (
            f"none of its first lines is a JSON object with a key{detail}. "
            "JSON Lines has one on each line, in UTF-8."
        )
    return DataError(f"{reason} If the file is CSV, set format: csv.")


def _is_table(found: Mapping[str, Raw], *, as_lines: bool) -> bool:
    """Recognise pandas' orients. A file that ends or is named like JSON Lines takes more evidence."""
    starts = {key: bytes(memoryview(value)[:64]) for key, value in islice(found.items(), 1000)}
    if starts.get("data", b"")[:1] == b"[" and found.keys() & {"columns", "index", "schema"}:
        return True
    inner = [list(object_or_none(value) or ()) for value in islice(found.values(), _COMPARED)]
    if all(start[:1] == b"{" for start in starts.values()) and all(keys == inner[0] for keys in inner):
        numbered = any(keys and all(key[:1].isdigit() for key in keys) for keys in (starts, inner[0]))
        if numbered or min(len(found), len(inner[0])) > 1:
            return True
    return not as_lines and (
        all(map(str.isdigit, starts))
        or all(start[:1] in b"[{" for start in starts.values())
        or any(re.match(rb"\[\s*\{", start) for start in starts.values())
    )


def _first(found: Mapping[str, Raw]) -> str:
    """Name the first column that an object would have as a record."""
    path: list[str] = []
    while found and len(path) < MOST_DEPTH:
        key, value = next(iter(found.items()))
        path, found = [*path, key], object_or_none(value) or {}
    return ".".join(path)

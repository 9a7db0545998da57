"""Refuses JSON that is not JSON Lines, and says what it is. The caller adds the file's name."""

import re
from collections.abc import Container, Mapping
from itertools import islice

from msgspec import Raw

from shardmill.errors import DataError
from shardmill.messages import settings
from shardmill.sources.jsonl.objects import MOST_DEPTH, object_or_none, why_not_an_object
from shardmill.sources.jsonl.recognition import ARRAY, DOCUMENT, ENCODED_TWICE, NAMED, is_json

_WRITE_LINES = "Write one object on each line, as pandas' to_json(orient='records', lines=True) does"
_RUN_TOGETHER = re.compile(rb"\}\s*(,|\\n)?\s*\{")
_COMPARED = 5
"""So many of a document's columns or rows are looked into."""


class TableDocumentError(DataError):
    """A file's only line looks like a whole table. Other files may show that it is one record."""


def check_start(start: bytes) -> None:
    """Refuse a document that is an array of objects, or is spread over lines."""
    first, _, rest = start.lstrip().partition(b"\n")
    if DOCUMENT.match(start) or (first.startswith(b"{") and rest and not is_json(first) and is_json(start)):
        jq = "`jq -c '.[]'` does for an array, and `jq -c .` for objects that are spread over lines"
        raise DataError(f"it is a JSON document, not JSON Lines. {_WRITE_LINES}, or as {jq}.")


def check_only_line(line: bytes, uri: str, known: Container[str]) -> None:
    """Refuse a table that is written as one object. It is a record if its first column is `known`."""
    found, as_lines = object_or_none(line), line.endswith(b"\n") or bool(NAMED.search(uri))
    if found and _is_table(found, as_lines=as_lines) and (first := _first(found)) not in known:
        raise TableDocumentError(
            f"it is a JSON document that holds a whole table, not JSON Lines. {_WRITE_LINES}. "
            f"If it is a single record, set {settings({'jsonl.keys': [first]})}."
        )


def without_objects(start: bytes, otherwise: str = "") -> DataError:
    """Say why a file's first line is no record. `otherwise` is the reason if that line is not all there."""
    line = start.lstrip().partition(b"\n")[0].rstrip()
    if ARRAY.match(line):
        what = "its lines are JSON arrays" if b"\n" in start.strip() else "it is a JSON document"
        reason = f"{what}, but JSON Lines has objects, whose keys name the columns. {_WRITE_LINES}."
    elif ENCODED_TWICE.match(line):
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

"""Recognises JSON Lines. Malformed JSON counts too, since the CSV reader would accept it silently."""

import re
from codecs import BOM_UTF8

from shardmill.sources.jsonl.objects import object_or_none
from shardmill.spec.spec import KiB

DOCUMENT = re.compile(rb'\s*(\[\s*\{\s*["}]|\[[ \r]*\n\s*[\[\]"\d-]|\{\s*\n\s*"(?:[^"\\\n]|\\.)*"\s*:)')
"""An array of objects, or an array or an object that is spread over lines."""
ARRAY = re.compile(rb'\[\s*([\[\]{"\d-]|null|true|false|NaN)')
ENCODED_TWICE = re.compile(
    rb"""(?="\[?\{(?:\\n| )*(?:\\"|""|')[^:]*:)"""
    rb'"(?:(?:[^"\\]++|\\.)*+|(?:[^"]++|"")*+)(?:"\s*)?$'  # its quotes are escaped, or doubled
)
"""A line that is all one string, in which an object is quoted."""
_FEW_LINES, _MANY_LINES = 20, 1000
"""The second is for files that start with a run of other lines, as a program's output may."""
NAMED = re.compile(r"(?i)\.(jsonl|ndjson)(\.(gz|gzip|zst|zstd|zip))?$")
_FIRST_KEY = rb"""\{\s*("[^"\n]*"|'[^'\n]*'|[A-Za-z_]\w*)\s*:"""
_AS_IN_JSON = re.compile(rb'(?m)^[ \t]*[{\[]|\{\s*"[^"\n]+"\s*:')
"""A line that starts with a bracket, or a key whose quotes are not doubled as they would be in CSV."""


def recognises(start: bytes, uri: str) -> bool:
    """Take text whose first line, or most of whose first lines, are objects. Also JSON, to refuse it.

    A file that is named as JSON Lines is taken unless it is plainly a table.
    """
    start = start.removeprefix(BOM_UTF8)
    if NAMED.search(uri) and not _is_table(start):
        return True
    first, ended, _ = start.lstrip().partition(b"\n")
    if DOCUMENT.match(start) or ENCODED_TWICE.match(first):
        return True
    if ARRAY.match(first) and (not ended or is_json(first)):
        return True
    if b"{" not in start[: 8 * KiB]:
        return False
    lines = [line for line in map(bytes.strip, start.split(b"\n", _MANY_LINES)[:_MANY_LINES]) if line]
    if not lines or object_or_none(lines[0]) is not None or (first.startswith(b"{") and is_json(start)):
        return bool(lines)
    if len(lines) == 1 and not start.endswith(b"\n") and re.match(_FIRST_KEY, lines[0]):
        return True  # one long line
    return _are_mostly_objects(lines[:_FEW_LINES]) or _are_mostly_objects(lines)


def is_json(text: bytes) -> bool:
    """Tell whether a text is one JSON value."""
    return object_or_none(b'{"":%b}' % text) is not None


def _is_table(start: bytes) -> bool:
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

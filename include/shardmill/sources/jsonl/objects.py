"""Parses single lines with msgspec, to find new keys and to explain faults. No number is converted here."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import Any

import msgspec
from msgspec import Raw

from shardmill.messages import quoted
from shardmill.sources.records import Explanation

Path = tuple[str, ...]
"""The keys that lead to a value."""

# Faults.
NOT_JSON, NOT_AN_OBJECT, UNKNOWN_KEY, UNDECODABLE, LONE_SURROGATE = range(1, 6)
MOST_DEPTH = 16
"""An object that lies deeper stays JSON text."""
_NULL = Raw(b"null")
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)
_PYTHONS_FLOATS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|NaN|Infinity')
_ESCAPES = re.compile(rb"(?i)\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f]\w\w)|.)")
"""Its group is a surrogate that is not one of a pair."""
_INFINITY = b"9.87654321e99999"
"""It stands in for Infinity while a line is parsed."""


def as_object(text: bytes | Raw) -> dict[str, Raw]:
    """Parse one object. Python writes NaN and Infinity, though they are no JSON, and so they are taken."""
    try:
        return _OBJECT.decode(text)
    except msgspec.DecodeError:
        spellings = {b"NaN": b"null", b"Infinity": _INFINITY}
        return _OBJECT.decode(
            _PYTHONS_FLOATS.sub(lambda found: spellings.get(found[0], found[0]), bytes(text))
        )


def object_or_none(text: bytes | Raw) -> dict[str, Raw] | None:
    with suppress(*_ERRORS):
        return as_object(text)
    return None


def why_not_an_object(line: bytes) -> str | None:
    """Say what is wrong with a line. None if it is an object."""
    try:
        as_object(line)
    except msgspec.ValidationError:
        return "another JSON value"
    except _ERRORS as error:
        return _malformed(line, error)[1].reason
    return None


def _malformed(text: bytes, error: Exception) -> tuple[int, Explanation]:
    if lone := next(filter(None, _ESCAPES.findall(text)), None):
        cause = "a lone surrogate"
        return LONE_SURROGATE, Explanation(cause, f"{cause}, \\{lone.decode()}, which is half a character")
    detail = str(error).removeprefix("JSON is malformed: ")
    return NOT_JSON, Explanation("not JSON", f"not JSON: {detail[:1].lower()}{detail[1:]}")


@dataclass
class Faults:
    by_record: dict[int, tuple[int, Explanation]] = field(default_factory=dict)
    unknown_keys: dict[str, None] = field(default_factory=dict)

    def add(self, record: int, fault: int, cause: str, detail: str = "") -> None:
        """Give a record a fault, unless it has one."""
        self.by_record.setdefault(record, (fault, Explanation(cause, cause + detail)))


class Mender:
    """Finds the faults of lines that could not be cut, and writes what is left of them so that it can be."""

    def __init__(self, paths: Iterable[Path], *, strict: bool, above: Path = ()) -> None:
        """`strict` makes a fault of any other key that has a value."""
        self._strict, self._above = strict, above
        self._keys: dict[str, list[Path]] = {}
        for path in paths:
            self._keys.setdefault(path[0], []).append(path[1:])
        self._inner = {
            key: Mender(inner, strict=strict, above=(*above, key))
            for key, inner in self._keys.items()
            if () not in inner
        }

    def mended(self, lines: Mapping[int, bytes], faults: Faults) -> Iterable[bytes]:
        """Write each record's line again with only the known keys, each once, and with null for NaN."""
        for record, known in self._known(lines, faults).items():
            line = msgspec.json.encode(known) + b"\n"
            yield line.replace(_INFINITY, b"Infinity") if b"Infinity" in lines[record] else line

    def _known(self, texts: Mapping[int, bytes | Raw], faults: Faults) -> dict[int, dict[str, Any]]:
        objects = {record: self._one(record, text, faults) for record, text in texts.items()}
        for key, inner in self._inner.items():
            values = {record: one[key] for record, one in objects.items() if one.get(key, _NULL) != _NULL}
            for record, known in inner._known(values, faults).items():
                objects[record][key] = known
        return objects

    def _one(self, record: int, text: bytes | Raw, faults: Faults) -> dict[str, Any]:
        try:
            found = as_object(text)
        except msgspec.ValidationError:
            where = f"{quoted('.'.join(self._above))} is " if self._above else ""
            faults.add(record, NOT_AN_OBJECT, f"{where}not a JSON object")
            return {}
        except _ERRORS as error:
            faults.by_record.setdefault(record, _malformed(bytes(text), error))
            return {}
        unknown = {key: found.pop(key) for key in list(filterfalse(self._keys.__contains__, found))}
        others = [name for key, value in unknown.items() for name in _leaves((*self._above, key), value)]
        if others and self._strict:
            faults.unknown_keys |= dict.fromkeys(others)
            faults.add(record, UNKNOWN_KEY, "a key that no sampled line has", f": {quoted(others[0])}")
        return found


def _leaves(path: Path, value: Raw) -> list[str]:
    """Name the keys that have a value, at or under a path."""
    inner = object_or_none(value) if bytes(value).startswith(b"{") and len(path) < MOST_DEPTH else None
    if inner is None:
        return [] if value == _NULL else [".".join(path)]
    return [name for key, one in inner.items() for name in _leaves((*path, key), one)]
